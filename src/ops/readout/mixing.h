#pragma once

// Weighted sums of rows that lie in many tensors. The readout's forward and backward passes are both made of them.

#include "ops/cpu/scratch.h"
#include "ops/cpu/words.h"
#include "ops/readout/readout_kernel.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {

// The scores of kLanes tokens, from `token` on, for the query of one reader and head.
DEPTHROUTE_INLINE int64_t score_offset(const ScoreTable& table, uint64_t token, int64_t query) {
  return token / kTileTokens * table.tile_stride + query * kTileTokens + token % kTileTokens;
}

// Likewise in an array with one number for each token and head.
DEPTHROUTE_INLINE int64_t head_offset(int64_t heads, int64_t token, int64_t head) {
  return score_offset({nullptr, heads * kTileTokens}, token, head);
}

// For each of kLanes tokens at a time, `outputs` differently weighted sums of the same inputs. Each head weighs its own
// slice of the width.
template <typename T>
class Mixer {
 public:
  // input(index) gives the Rows of each of the `inputs`.
  template <typename Input>
  Mixer(int64_t inputs, int64_t outputs, int64_t width, int64_t heads, const Input& input)
      : inputs_(inputs), outputs_(outputs), width_(width), heads_(heads) {
    // An odd last input shares its word with itself, at a weight of zero.
    for (int64_t index = 0; index < words_ * kDepth<T>; ++index) input_rows()[index] = input(lesser(index, inputs - 1));
  }

  // weight(input) gives a vector over the tokens.
  template <typename Weight>
  void set_weights(int64_t output, int64_t head, const Weight& weight) const {
    float* target = weights_.data() + (head * words_ * outputs_ + output) * kLanes;
    for (int64_t first = 0; first < inputs_; first += kDepth<T>, target += outputs_ * kLanes) {
      const Vec second = kDepth<T> == 2 && first + 1 < inputs_ ? weight(first + 1) : Vec{};
      store(target, pair_up<T>(weight(first), second));
    }
  }

  // Writes one token's sums to results[output], which are rows of float32 or of T.
  template <typename Result, int64_t Room>
  void mix(uint64_t token, Result* const (&results)[Room]) const {
    constexpr int kMostOutputs = lesser(Room, kAccumulators / 2);
    // More outputs than the registers hold are shared out evenly.
    const int64_t at_once = Room <= kMostOutputs ? outputs_ : divide_up(outputs_, divide_up(outputs_, kMostOutputs));
    for (int64_t first = 0; first < lesser(outputs_, Room); first += at_once) {
      mix_some<kMostOutputs>(token, first, lesser(at_once, outputs_ - first), results + first);
    }
  }

 private:
  static constexpr int64_t kChunk = 2 * kLanes;
  static constexpr int64_t kBytesAhead = 2048;

  Rows* input_rows() const { return reinterpret_cast<Rows*>(input_space_.data()); }

  template <int Outputs, typename Result>
  void mix_some(uint64_t token, int64_t first, int64_t outputs, Result* const* results) const {
    if constexpr (Outputs > 1) {
      if (outputs < Outputs) return mix_some<Outputs - 1>(token, first, outputs, results);
    }
    constexpr int kChunks = 8 * Outputs <= kAccumulators ? 4 : (4 * Outputs <= kAccumulators ? 2 : 1);
    const float* weights = weights_.data() + first * kLanes + token % kLanes;
    int64_t column = 0;
    for (int64_t end = head_width_; end <= width_; end += head_width_, weights += words_ * outputs_ * kLanes) {
      for (; column + kChunk * kChunks <= end; column += kChunk * kChunks) {
        mix_columns<Outputs, kChunks>(token, weights, column, kChunk, results);
      }
      for (; column < end; column += kChunk) mix_columns<Outputs, 1>(token, weights, column, end - column, results);
      column = end;
    }
  }

  template <int Outputs, int Chunks, typename Result>
  DEPTHROUTE_INLINE void mix_columns(int64_t token, const float* weights, int64_t column, int64_t count,
                                     Result* const* results) const {
    VecPair sums[Outputs][Chunks] = {};
    const Rows* input = input_rows();
    const int64_t ahead = tokens_ahead_ * width_;
    for (const Rows* end = input + words_ * kDepth<T>; input != end; input += kDepth<T>, weights += outputs_ * kLanes) {
      const T* rows[kDepth<T>];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kDepth<T>; ++i) {
        rows[i] = static_cast<const T*>(input[i].data) + token * input[i].stride + column;
        // Dozens of streams are too many for the hardware's prefetcher.
        prefetch(rows[i] + ahead, kChunk * Chunks);
      }
      DEPTHROUTE_UNROLL for (int64_t chunk = 0; chunk < Chunks; ++chunk) {
        const int64_t offset = kChunk * chunk;
        const VecPair values = load_paired<T>(rows[0] + offset, count, rows[kDepth<T> - 1] + offset, count);
        DEPTHROUTE_UNROLL for (int64_t output = 0; output < Outputs; ++output) {
          const Vec weight = broadcast_word(weights + output * kLanes);
          VecPair& sum = sums[output][chunk];
          sum = {multiply_add<T>(sum.low, weight, values.low), multiply_add<T>(sum.high, weight, values.high)};
        }
      }
    }
    DEPTHROUTE_UNROLL for (int64_t output = 0; output < Outputs; ++output) {
      DEPTHROUTE_UNROLL for (int64_t chunk = 0; chunk < Chunks; ++chunk) {
        Result* target = results[output] + column + kChunk * chunk;
        if (std::is_same_v<Result, T>) prefetch(target + ahead, kChunk);
        store(target, sums[output][chunk], count);
      }
    }
  }

  int64_t inputs_;
  int64_t outputs_;
  int64_t width_;
  int64_t heads_;
  int64_t head_width_ = width_ / heads_;
  int64_t words_ = words_for<T>(inputs_);
  int64_t tokens_ahead_ = divide_up(kBytesAhead, width_ * sizeof(T));
  Scratch input_space_{floats_for<Rows>(inputs_ + 1)};
  Scratch weights_{heads_ * words_ * outputs_ * kLanes};  // [head][word][output][token]
};

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
