#pragma once

#include <ATen/core/Tensor.h>

namespace depthroute::ops {

// silu(gate) · up, where gate and up are the two halves of the last dimension.
at::Tensor swiglu(const at::Tensor& gate_and_up);
at::Tensor swiglu_plain(const at::Tensor& gate_and_up);

}  // namespace depthroute::ops
