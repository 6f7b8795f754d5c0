#pragma once

#include "ops/cpu/launch.h"
#include "ops/norm/norm_kernel.h"

namespace depthroute::ops::cpu {

constexpr int64_t kMostWays = 4;

// The states are contiguous [tokens, width], and the weights [tokens, ways, states]. A way has either a norm, whose
// input the kernel supplies, or rows for its sum.
struct DenseMix {
  int64_t tokens;
  int64_t width;
  const float* const* states;
  int64_t state_count;
  const float* weights;
  int64_t way_count;  // 1 or kMostWays
  AddNorm norms[kMostWays] = {};
  Rows sums[kMostWays] = {};

  Cost cost() const {
    int64_t bytes = 4 * state_count;
    for (int64_t way = 0; way < way_count; ++way) bytes += bytes_in(norms[way].normed, norms[way].unit, sums[way]);
    return {"dense mix and norms", 2 * tokens * width * state_count * way_count, tokens * width * bytes};
  }
  template <Isa>
  void run() const;
};

struct StateRows {
  const float* values;
  const float* later;  // the gradient so far, or null
  float* total;        // which may be the same memory
};

struct DenseMixBackward {
  int64_t tokens;
  int64_t width;
  const StateRows* states;
  int64_t state_count;
  const float* weights;
  float* weight_gradients;
  int64_t way_count;
  AddNormBackward norms[kMostWays] = {};
  Rows sum_gradients[kMostWays] = {};  // of the ways without a norm; absent if zero

  Cost cost() const {
    int64_t bytes = 0;
    for (int64_t state = 0; state < state_count; ++state) bytes += states[state].later != nullptr ? 12 : 8;
    for (int64_t way = 0; way < way_count; ++way) {
      bytes += bytes_in(norms[way].normed_gradient, norms[way].unit, sum_gradients[way]);
    }
    return {"dense mix and norms backward", 4 * tokens * width * state_count * way_count, tokens * width * bytes};
  }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
