#include "ops/embedding/embedding.h"

#include <ATen/core/List.h>
#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/embedding.h>

#include "ops/runtime.h"

namespace depthroute::ops {

// Widened first for training: in 16 bits, the sum of a frequent token's gradients would stall.
at::Tensor embedding_plain(const at::Tensor& table, const at::Tensor& ids) {
  return at::embedding(needs_gradient({table}) ? table.to(at::kFloat) : table, ids).to(at::kFloat);
}

at::Tensor embedding(const Weight& table, const at::Tensor& ids) {
  if (kernels() == Kernels::plain) return embedding_plain(table.differentiable(), ids);
  at::Tensor rows = embedding_plain(table.master(), ids).tensor_data();
  record("embedding", table.parts(), {rows}, [table, ids](const Tensors& gradients) {
    const at::Tensor places = ids.reshape({-1});
    const at::Tensor pieces = gradients[0].reshape({places.size(0), -1});
    table.write_gradient([&](int64_t /*first_row*/, at::Tensor sum, bool accumulate) {
      if (!accumulate) sum.zero_();
      // Of these two, each device has one that adds in a fixed order.
      if (sum.is_cuda()) {
        at::_index_put_impl_(sum, {places}, pieces, /*accumulate=*/true, /*unsafe=*/true);
      } else {
        sum.index_add_(0, places, pieces);
      }
    });
    return Tensors(1);
  });
  return rows;
}

}  // namespace depthroute::ops
