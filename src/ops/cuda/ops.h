#pragma once

// The ops on the CUDA kernels. Each op's own glue checks the shapes, and comes here if `has_kernels_for` says so.

#include "ops/cuda/choice.h"
#include "ops/depth/depth.h"
#include "ops/heads/heads.h"
#include "ops/norm/norm.h"
#include "ops/readout/readout.h"

namespace depthroute::ops::cuda {

StreamStep add_norm(const at::Tensor& stream, const at::Tensor& update, const Norm& norm);
std::unique_ptr<Readouts> begin_readouts(const ReadoutSettings& settings);
at::Tensor weighted_sum(const std::vector<at::Tensor>& terms, const at::Tensor& weights, at::ScalarType dtype);
// Only the float32 sums, of contiguous states.
std::vector<at::Tensor> dense_mix(std::vector<at::Tensor>& states, const at::Tensor& weights, int64_t ways);
// Needs a rotation.
Heads split_heads(const at::Tensor& projection, const HeadLayout& layout, const Rotation& rotation);
at::Tensor swiglu(const at::Tensor& gate_and_up);

DepthAttention depth_attention(at::TensorList sources, const at::Tensor& query, double eps);
DepthAttentionGradients depth_attention_backward(const at::Tensor& gradient, at::TensorList sources,
                                                 const at::Tensor& query, const at::Tensor& weights, double eps);

}  // namespace depthroute::ops::cuda
