#include "ops/gemm/gemm.h"

#include "ops/cpu/tensors.h"
#include "ops/gemm/gemm_kernel.h"

namespace depthroute::ops::cpu {
namespace {

constexpr int64_t kMostThinRows = 8;

Factor factor_of(const at::Tensor& matrix, int64_t outer_dimension) {
  const int64_t depth_dimension = 1 - outer_dimension;
  const bool transposed = matrix.stride(depth_dimension) != 1 && matrix.size(depth_dimension) != 1;
  require(!transposed || matrix.stride(outer_dimension) == 1 || matrix.size(outer_dimension) == 1,
          "gemm: neither rows nor columns are contiguous, with strides ", matrix.strides());
  const int64_t stride = matrix.stride(transposed ? depth_dimension : outer_dimension);
  return {{matrix.data_ptr(), stride, type_of(matrix.scalar_type())},
          matrix.size(outer_dimension),
          matrix.size(depth_dimension),
          transposed};
}

}  // namespace

RightFactor::RightFactor(const at::Tensor& matrix, at::ScalarType dtype)
    : depth_(matrix.size(0)), columns_(matrix.size(1)), dtype_(dtype) {
  const Factor factor = factor_of(matrix, 1);
  packed_ = empty_as(matrix, {dispatch(PackedSize{factor, type_of(dtype)})}, at::kFloat);
  launch(PackRight{factor, type_of(dtype), floats_of(packed_)});
}

void RightFactor::multiply(const at::Tensor& left, const at::Tensor& result, bool add_to_result) const {
  expect("gemm", "the left factor", left, {result.size(0), depth_}, dtype_);
  expect("gemm", "the result", result, {left.size(0), columns_}, add_to_result ? at::kFloat : result.scalar_type());
  launch(Gemm{factor_of(left, 0), floats_of(packed_), columns_, rows_of(result), add_to_result});
}

void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result) {
  const ThinGemm thin = {factor_of(left, 0), factor_of(right, 1), rows_of(result)};
  if (thin.left.outer <= kMostThinRows && !thin.left.transposed && !thin.right.transposed &&
      thin.left.depth == thin.right.depth && left.scalar_type() == right.scalar_type()) {
    launch(thin);
  } else {
    RightFactor(right, left.scalar_type()).multiply(left, result);
  }
}

}  // namespace depthroute::ops::cpu
