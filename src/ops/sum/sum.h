#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace depthroute::ops {

// Σ weights[i] · terms[i], accumulated in float32 and rounded once to `dtype`. The terms have one shape and any
// types. `weights` is float32 [terms], or undefined for ones. It mixes values, and adds up blocks of outputs.
at::Tensor weighted_sum(const std::vector<at::Tensor>& terms, const at::Tensor& weights, at::ScalarType dtype);
at::Tensor weighted_sum_plain(const std::vector<at::Tensor>& terms, const at::Tensor& weights, at::ScalarType dtype);

}  // namespace depthroute::ops
