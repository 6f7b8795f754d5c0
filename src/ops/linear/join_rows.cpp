#include <ATen/ops/cat.h>

#include "ops/autograd.h"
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
  at::Tensor joined = first.tensor_data().as_strided({rows, first.size(1)}, {first.size(1), 1}).tensor_data();
  record("join_rows", matrices, {joined},
         [heights](const Tensors& gradients) { return gradients[0].split_with_sizes(heights); });
  return joined;
}

}  // namespace depthroute::ops
