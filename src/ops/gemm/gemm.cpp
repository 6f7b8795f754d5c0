#include "ops/gemm/gemm.h"

#include "ops/cpu/tensors.h"
#include "ops/gemm/gemm_kernel.h"

namespace depthroute::ops::cpu {
namespace {

constexpr int64_t kMostThinRows = 32;

Factor as_left(const Matrix& matrix) {
  if (matrix.transposed) return {matrix.rows, matrix.width, matrix.height, true};
  return {matrix.rows, matrix.height, matrix.width, false};
}

Factor as_right(const Matrix& matrix) { return as_left(matrix.t()); }

void check(const Factor& left, int64_t depth, int64_t columns, const Matrix& result) {
  require(left.depth == depth && result.height == left.outer && result.width == columns && !result.transposed,
          "matmul: ", left.outer, " x ", left.depth, " times ", depth, " x ", columns, " cannot give ", result.height,
          " x ", result.width);
}

}  // namespace

Matrix Matrix::of(const at::Tensor& tensor) { return {rows_of(tensor), row_count(tensor), tensor.size(-1)}; }

Matrix Matrix::stored_rows(int64_t first, int64_t count) const {
  char* start = static_cast<char*>(rows.data) + first * rows.stride * element_bytes(rows.type);
  return {{start, rows.stride, rows.type}, count, width, transposed};
}

Matrix Matrix::stored_columns(int64_t first, int64_t count) const {
  return {{static_cast<char*>(rows.data) + first * element_bytes(rows.type), rows.stride, rows.type},
          height,
          count,
          transposed};
}

RightFactor::RightFactor(const Matrix& matrix, Type compute)
    : packed_(empty({dispatch(PackedSize{as_right(matrix), compute})}, at::kFloat)),
      depth_(as_right(matrix).depth),
      columns_(as_right(matrix).outer),
      compute_(compute) {
  launch(PackRight{as_right(matrix), compute, floats_of(packed_)});
}

void RightFactor::multiply(const Matrix& left, const Matrix& result) const {
  check(as_left(left), depth_, columns_, result);
  require(left.rows.type == compute_ && !left.transposed, "matmul: the left factor does not fit");
  launch(Gemm{as_left(left), floats_of(packed_), columns_, result.rows});
}

void matmul(const Matrix& left, const Matrix& right, const Matrix& result) {
  if (left.height > kMostThinRows || left.transposed || !right.transposed || left.rows.type != right.rows.type) {
    RightFactor(right, left.rows.type).multiply(left, result);
    return;
  }
  check(as_left(left), right.width, right.height, result);
  launch(ThinGemm{as_left(left), as_right(right), result.rows});
}

void weight_gradient(const Matrix& output_gradient, const Matrix& input, const Matrix& result, bool accumulate) {
  check(as_left(output_gradient.t()), input.height, input.width, result);
  require(output_gradient.rows.type == input.rows.type && result.rows.type == Type::f32,
          "matmul: the types do not fit");
  launch(GradientGemm{as_left(output_gradient.t()), as_right(input), result.rows, accumulate});
}

}  // namespace depthroute::ops::cpu
