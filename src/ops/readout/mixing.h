#pragma once

// Weighted sums of rows that lie in many tensors. The readout's forward and backward passes are both made of them.

#include "ops/cpu/scratch.h"
#include "ops/cpu/words.h"
#include "ops/readout/readout_kernel.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {

// The scores of kLanes tokens, from `token` on.
DEPTHROUTE_INLINE int64_t score_offset(const ScoreTable& table, int64_t token, int64_t reader) {
  return token / kTileTokens * table.tile_stride + reader * kTileTokens + token % kTileTokens;
}

// For each of kLanes tokens at a time, `outputs` differently weighted sums of the same inputs.
template <typename T>
class Mixer {
 public:
  // input(index) gives the Rows of each of the `inputs`.
  template <typename Input>
  Mixer(int64_t inputs, int64_t outputs, int64_t width, const Input& input)
      : inputs_(inputs), outputs_(outputs), width_(width) {
    const T** chunk = chunks();
    for (int64_t index = 0; index < words_ * kDepth<T>; ++index) {
      // An odd last input shares its word with itself, at a weight of zero.
      input_rows()[index] = input(lesser(index, inputs - 1));
      for (int64_t column = 0; column < width; column += kChunk) *chunk++ = row<T>(input_rows()[index], 0) + column;
    }
  }

  // weight(input) gives a vector over the tokens. The outputs come in order.
  template <typename Weight>
  void set_weights(int64_t output, const Weight& weight) const {
    for (int64_t word = 0; word < words_; ++word) {
      const int64_t first = word * kDepth<T>;
      const Vec second = kDepth<T> == 2 && first + 1 < inputs_ ? weight(first + 1) : Vec{};
      store(weights_by_input_.data() + (word * outputs_ + output) * kLanes, pair_up<T>(weight(first), second));
    }
    if (output + 1 == outputs_) gather_each_tokens_weights();
  }

  // Writes one token's sums to results[output], which are rows of float32 or of T.
  template <typename Result, int64_t Room>
  void mix(int64_t token, Result* const (&results)[Room]) const {
    constexpr int kMostOutputs = lesser(Room, kAccumulators / 2);
    for (int64_t first = 0; first < lesser(outputs_, Room); first += kMostOutputs)
      mix_some<kMostOutputs>(token, first, results + first);
  }

 private:
  static constexpr int64_t kChunk = 2 * kLanes;
  static constexpr int64_t kBytesAhead = 2048;

  Rows* input_rows() const { return reinterpret_cast<Rows*>(input_space_.data()); }
  // The start of each chunk of each input's first row, in the order in which they are prefetched.
  const T** chunks() const { return reinterpret_cast<const T**>(chunk_space_.data()); }

  void gather_each_tokens_weights() const {
    for (int64_t first = 0; first < weight_count_; first += kLanes) {
      Vec square[kLanes];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i) square[i] =
          load(weights_by_input_.data() + (first + i) * kLanes);
      transpose(square);
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i)
          store(weights_by_token_.data() + i * weight_count_ + first, square[i]);
    }
  }

  template <int Outputs, typename Result>
  void mix_some(int64_t token, int64_t first, Result* const* results) const {
    if constexpr (Outputs > 1) {
      if (outputs_ - first < Outputs) return mix_some<Outputs - 1>(token, first, results);
    }
    constexpr int kChunks = 8 * Outputs <= kAccumulators ? 4 : (4 * Outputs <= kAccumulators ? 2 : 1);
    const float* weights = weights_by_token_.data() + token % kLanes * weight_count_ + first;
    int64_t column = 0;
    for (; column + kChunk * kChunks <= width_; column += kChunk * kChunks) {
      mix_columns<Outputs, kChunks>(token, weights, column, kChunk, results);
    }
    for (; column < width_; column += kChunk) mix_columns<Outputs, 1>(token, weights, column, width_ - column, results);
  }

  template <int Outputs, int Chunks, typename Result>
  DEPTHROUTE_INLINE void mix_columns(int64_t token, const float* weights, int64_t column, int64_t count,
                                     Result* const* results) const {
    VecPair sums[Outputs][Chunks] = {};
    const Rows* input = input_rows();
    // Dozens of streams are too many for the hardware's prefetcher, so each chunk read asks for one of a later token.
    const T* const* wanted = chunks() + column / kChunk * words_ * kDepth<T>;
    const int64_t ahead = (token + tokens_ahead_) * width_;
    for (const Rows* end = input + words_ * kDepth<T>; input != end; input += kDepth<T>, weights += outputs_) {
      const T* rows[kDepth<T>];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kDepth<T>; ++i) {
        rows[i] = static_cast<const T*>(input[i].data) + token * input[i].stride + column;
      }
      DEPTHROUTE_UNROLL for (int64_t chunk = 0; chunk < Chunks; ++chunk) {
        DEPTHROUTE_UNROLL for (int64_t i = 0; i < kDepth<T>; ++i) prefetch(*wanted++ + ahead, kChunk);
        const int64_t offset = kChunk * chunk;
        const VecPair values = load_paired<T>(rows[0] + offset, count, rows[kDepth<T> - 1] + offset, count);
        DEPTHROUTE_UNROLL for (int64_t output = 0; output < Outputs; ++output) {
          const Vec weight = broadcast_word(weights + output);
          VecPair& sum = sums[output][chunk];
          sum = {multiply_add<T>(sum.low, weight, values.low), multiply_add<T>(sum.high, weight, values.high)};
        }
      }
    }
    DEPTHROUTE_UNROLL for (int64_t output = 0; output < Outputs; ++output) {
      DEPTHROUTE_UNROLL for (int64_t chunk = 0; chunk < Chunks; ++chunk) {
        Result* target = results[output] + column + kChunk * chunk;
        if (std::is_same_v<Result, T>) prefetch(target + tokens_ahead_ * width_, kChunk);
        store(target, sums[output][chunk], count);
      }
    }
  }

  int64_t inputs_;
  int64_t outputs_;
  int64_t width_;
  int64_t words_ = words_for<T>(inputs_);
  int64_t weight_count_ = round_up(words_ * outputs_, kLanes);
  int64_t tokens_ahead_ = divide_up(kBytesAhead, width_ * sizeof(T));
  Scratch input_space_{floats_for<Rows>(inputs_ + 1)};
  Scratch chunk_space_{floats_for<const T*>((inputs_ + 1) * divide_up(width_, kChunk))};
  Scratch weights_by_input_{weight_count_ * kLanes};
  Scratch weights_by_token_{weight_count_ * kLanes};
};

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
