#pragma once

#include "ops/cuda/grid.h"

namespace depthroute::ops::cuda {

constexpr int kDenseWays = 4;

struct ReadState {
  const float* values;
};

// All rows are float32, and the weights are [tokens, ways, states].
struct DenseMix {
  Table<ReadState> states;
  const float* weights;
  int ways;
  float* sums[kDenseWays];
};

struct MixedState {
  const float* values;
  const float* later;  // the gradient so far, or null
  float* total;        // which may be the same memory
};

struct DenseMixBackward {
  Table<MixedState> states;
  const float* weights;
  int ways;
  const float* gradients[kDenseWays];  // null for zeros
  float* weight_gradients;
};

template <>
inline constexpr int kMostThreads<DenseMixBackward> = kLargestBlock / 2;

}  // namespace depthroute::ops::cuda
