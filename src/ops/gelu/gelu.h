#pragma once

#include <ATen/core/Tensor.h>

namespace depthroute::ops {

// GPT-2's GELU, the approximation by tanh, of input [..., width] plus the float32 bias [width].
at::Tensor gelu(const at::Tensor& input, const at::Tensor& bias);
at::Tensor gelu_plain(const at::Tensor& input, const at::Tensor& bias);

// x · Φ(x), with the normal distribution itself. Its twin is at::gelu.
at::Tensor exact_gelu(const at::Tensor& input);

}  // namespace depthroute::ops
