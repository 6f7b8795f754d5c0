#pragma once

// How the dense mix joins autograd's graph, on a CPU and a GPU alike.

#include <functional>

#include "ops/autograd.h"

namespace depthroute::ops {

// One state in the backward pass. All are contiguous.
struct StateGradient {
  at::Tensor values;
  at::Tensor later;  // what later calls have summed, if any has
  at::Tensor total;  // to be set to that plus this call's part. It may be the same memory
};

// Is given the ways' gradients. It writes the states' totals, and returns the gradients of the other inputs.
using DenseMixGradients = std::function<Tensors(const Tensors& ways, const std::vector<StateGradient>& states)>;

// Makes `ways` a function of the contiguous `states` and of `others`, and replaces the states with their aliases.
void record_dense_mix(Tensors& states, const Tensors& others, const Tensors& ways, DenseMixGradients backward);

}  // namespace depthroute::ops
