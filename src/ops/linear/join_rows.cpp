#include <ATen/ops/cat.h>

#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/linear/linear.h"

namespace depthroute::ops {

at::Tensor join_rows(const std::vector<at::Tensor>& matrices) {
  const at::Tensor& first = matrices.front();
  std::vector<int64_t> heights;
  int64_t rows = 0;
  for (const at::Tensor& matrix : matrices) {
    const bool follows = matrix.is_contiguous() && matrix.is_alias_of(first) && matrix.size(1) == first.size(1) &&
                         matrix.storage_offset() == first.storage_offset() + rows * first.size(1);
    if (!follows) return at::cat(matrices);
    heights.push_back(matrix.size(0));
    rows += matrix.size(0);
  }
  const int64_t width = first.size(1);
  at::Tensor joined = cpu::alias(first, {rows, width}, {width, 1});
  record("join_rows", matrices, {joined}, [heights, width](const Tensors& gradients) {
    const at::Tensor gradient = gradients[0].contiguous();
    Tensors results;
    int64_t offset = 0;
    for (const int64_t height : heights) {
      results.push_back(cpu::alias(gradient, {height, width}, {width, 1}, offset));
      offset += height * width;
    }
    return results;
  });
  return joined;
}

}  // namespace depthroute::ops
