#pragma once

#include <ATen/core/Tensor.h>

#include "base/error.h"
#include "ops/cpu/launch.h"
#include "ops/runtime.h"

// What an op needs to hand its tensors to a CPU kernel.

namespace depthroute::ops::cpu {

inline bool has_kernels_for(const at::Tensor& tensor) {
  return kernels() == Kernels::fused && tensor.is_cpu() && tensor.numel() > 0 &&
         (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kBFloat16);
}

inline Type type_of(at::ScalarType dtype) { return dtype == at::kBFloat16 ? Type::bf16 : Type::f32; }

inline int64_t row_count(const at::Tensor& tensor) { return tensor.numel() / tensor.size(-1); }

inline at::Tensor dense(const at::Tensor& tensor) { return tensor.defined() ? tensor.contiguous() : tensor; }

// The rows of a contiguous tensor [..., width], or of a matrix whose rows are each contiguous.
inline Rows rows_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.data_ptr(), tensor.dim() == 2 ? tensor.stride(0) : tensor.size(-1), type_of(tensor.scalar_type())};
}

inline float* floats_of(const at::Tensor& tensor) { return tensor.defined() ? tensor.data_ptr<float>() : nullptr; }

inline at::Tensor empty_as(const at::Tensor& like, at::IntArrayRef shape, at::ScalarType dtype) {
  return like.new_empty(shape, like.options().dtype(dtype));
}

// Kernels trust their pointers, so every op checks its tensors first. An undefined one passes.
inline void expect(const char* op, const char* name, const at::Tensor& tensor, at::IntArrayRef shape,
                   at::ScalarType dtype) {
  if (!tensor.defined() || (tensor.sizes() == shape && tensor.scalar_type() == dtype && tensor.is_cpu())) return;
  fail(op, ": ", name, " is ", tensor.scalar_type(), tensor.sizes(), " on ", tensor.device(), ", but must be ", dtype,
       shape, " on the CPU");
}

}  // namespace depthroute::ops::cpu
