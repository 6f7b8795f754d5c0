#pragma once

#include <ATen/core/Tensor.h>

namespace depthroute::ops::cpu {

// The right factor of CPU matrix products, rounded to `dtype` and laid out once for all of them. It is to the other
// ops what at::mm would be, but takes float32 master weights and gives float32 gradients without extra passes.
// Matrices may be transposed views.
class RightFactor {
 public:
  RightFactor(const at::Tensor& matrix, at::ScalarType dtype);

  // result = left · matrix, or result += left · matrix for a float32 result.
  void multiply(const at::Tensor& left, const at::Tensor& result, bool add_to_result = false) const;

 private:
  at::Tensor packed_;
  int64_t depth_;
  int64_t columns_;
  at::ScalarType dtype_;
};

// result = left · right, computed in the left factor's type.
void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result);

}  // namespace depthroute::ops::cpu
