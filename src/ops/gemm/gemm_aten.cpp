#include "ops/gemm/gemm_aten.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/mm.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "base/error.h"
#include "ops/cuda/timing.h"

namespace depthroute::ops {

void matmul_aten_into(const char* name, at::Tensor result, const at::Tensor& left, const at::Tensor& right,
                      bool accumulate) {
  require(left.device() == right.device(), name, ": the factors are on ", left.device(), " and ", right.device());
  // Under PyTorch's autocast the result would have another type than the kernels are told.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const int64_t bytes = (left.numel() + right.numel()) * left.element_size() +
                        (accumulate ? 2 : 1) * result.numel() * result.element_size();
  const cuda::Timed timed(left.device(), {name, 2 * result.numel() * left.size(1), bytes});
  if (!left.is_cuda()) {
    // Only a GPU gives a float32 product of narrow factors. On a CPU, widening is also faster.
    const at::Tensor product = left.to(at::kFloat).mm(right.to(at::kFloat));
    accumulate ? result.add_(product) : result.copy_(product);
  } else if (result.scalar_type() == left.scalar_type()) {
    accumulate ? result.addmm_(left, right) : at::mm_out(result, left, right);
  } else {
    accumulate ? at::addmm_out(result, result, left, right, at::kFloat) : at::mm_out(result, left, right, at::kFloat);
  }
}

at::Tensor matmul_aten(const char* name, const at::Tensor& left, const at::Tensor& right, at::ScalarType result) {
  at::Tensor product = left.new_empty({left.size(0), right.size(1)}, result);
  matmul_aten_into(name, product, left, right, /*accumulate=*/false);
  return product;
}

at::Tensor with_aligned_height(const at::Tensor& matrix) {
  const int64_t missing = aligned_for_matmul(matrix.size(0)) - matrix.size(0);
  return missing == 0 ? matrix : at::constant_pad_nd(matrix, {0, 0, 0, missing});
}

}  // namespace depthroute::ops
