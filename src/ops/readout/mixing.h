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

// For kLanes tokens at a time, `outputs` differently weighted sums of the same inputs.
template <typename T>
class Mixer {
 public:
  Mixer(int64_t inputs, int64_t outputs, int64_t width)
      : inputs_(inputs), outputs_(outputs), width_(width), words_(words_for<T>(inputs)) {}

  void set_input(int64_t index, const Rows& rows) const {
    input_rows()[index] = rows;
    // An odd last input shares its word with itself, at a weight of zero.
    if (index + 1 == inputs_) input_rows()[index + 1] = rows;
  }

  // weight(input) gives a vector over the tokens.
  template <typename Weight>
  void set_weights(int64_t output, const Weight& weight) const {
    for (int64_t word = 0; word < words_; ++word) {
      const int64_t first = word * kDepth<T>;
      const Vec second = kDepth<T> == 2 && first + 1 < inputs_ ? weight(first + 1) : Vec{};
      store(weights_.data() + (word * outputs_ + output) * kLanes, pair_up<T>(weight(first), second));
    }
  }

  // Writes one token's sums to results[output], which are rows of float32 or of T.
  template <typename Result>
  void mix(int64_t token, Result* const* results) const {
    for (int64_t first = 0; first < outputs_; first += kMostOutputs)
      mix_some<kMostOutputs>(token, first, results + first);
  }

 private:
  static constexpr int kMostOutputs = 6;
  // Dozens of streams are too many for the hardware's prefetcher.
  static constexpr int64_t kTokensAhead = 4;

  Rows* input_rows() const { return reinterpret_cast<Rows*>(input_space_.data()); }

  template <int Outputs, typename Result>
  void mix_some(int64_t token, int64_t first, Result* const* results) const {
    if constexpr (Outputs > 1) {
      if (outputs_ - first < Outputs) return mix_some<Outputs - 1>(token, first, results);
    }
    constexpr int kPairs = 8 * Outputs <= kAccumulators ? 4 : (4 * Outputs <= kAccumulators ? 2 : 1);
    const float* weights = weights_.data() + first * kLanes + token % kLanes;
    int64_t column = 0;
    for (; column + 2 * kLanes * kPairs <= width_; column += 2 * kLanes * kPairs) {
      mix_columns<Outputs, kPairs>(token, weights, column, 2 * kLanes, results);
    }
    for (; column < width_; column += 2 * kLanes)
      mix_columns<Outputs, 1>(token, weights, column, width_ - column, results);
  }

  template <int Outputs, int Pairs, typename Result>
  DEPTHROUTE_INLINE void mix_columns(int64_t token, const float* weights, int64_t column, int64_t count,
                                     Result* const* results) const {
    VecPair sums[Outputs][Pairs] = {};
    const Rows* input = input_rows();
    const int64_t weight_step = outputs_ * kLanes;
    for (const Rows* end = input + words_ * kDepth<T>; input != end; input += kDepth<T>, weights += weight_step) {
      const T* rows[kDepth<T>];
      DEPTHROUTE_UNROLL for (int64_t i = 0; i < kDepth<T>; ++i) {
        rows[i] = static_cast<const T*>(input[i].data) + token * input[i].stride + column;
        DEPTHROUTE_UNROLL for (int64_t ahead = 0; ahead < 2 * kLanes * Pairs; ahead += 64 / sizeof(T)) {
          __builtin_prefetch(rows[i] + kTokensAhead * width_ + ahead, 0, 2);
        }
      }
      DEPTHROUTE_UNROLL for (int64_t pair = 0; pair < Pairs; ++pair) {
        const int64_t offset = 2 * kLanes * pair;
        const VecPair values = load_paired<T>(rows[0] + offset, count, rows[kDepth<T> - 1] + offset, count);
        DEPTHROUTE_UNROLL for (int64_t output = 0; output < Outputs; ++output) {
          const Vec weight = broadcast_word(weights + output * kLanes);
          VecPair& sum = sums[output][pair];
          sum = {multiply_add<T>(sum.low, weight, values.low), multiply_add<T>(sum.high, weight, values.high)};
        }
      }
    }
    DEPTHROUTE_UNROLL for (int64_t output = 0; output < Outputs; ++output) {
      DEPTHROUTE_UNROLL for (int64_t pair = 0; pair < Pairs; ++pair) {
        Result* target = results[output] + column + 2 * kLanes * pair;
        store(target, sums[output][pair].low, count);
        store(target + kLanes, sums[output][pair].high, count - kLanes);
      }
    }
  }

  int64_t inputs_;
  int64_t outputs_;
  int64_t width_;
  int64_t words_;
  Scratch input_space_{(inputs_ + 1) * static_cast<int64_t>(sizeof(Rows) / sizeof(float))};
  Scratch weights_{words_ * outputs_ * kLanes};
};

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
