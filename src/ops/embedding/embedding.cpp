#include "ops/embedding/embedding.h"

#include <ATen/core/List.h>
#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/embedding.h>

#include "ops/cpu/tensors.h"
#include "ops/embedding/embedding_kernel.h"

namespace depthroute::ops {

// Widened first for training: in 16 bits, the sum of a frequent token's gradients would stall.
at::Tensor embedding_plain(const at::Tensor& table, const at::Tensor& ids) {
  return at::embedding(needs_gradient({table}) ? table.to(at::kFloat) : table, ids).to(at::kFloat);
}

void add_to_rows(const Weight& table, const at::Tensor& ids, const at::Tensor& pieces) {
  const at::Tensor places = ids.reshape({-1}).contiguous();
  const at::Tensor rows = pieces.reshape({places.size(0), -1}).contiguous();
  table.write_gradient([&](int64_t /*first_row*/, at::Tensor sum, bool accumulate) {
    if (sum.is_cpu()) {
      return cpu::launch(cpu::AddToRows{rows.size(0), rows.size(1), places.const_data_ptr<int64_t>(),
                                        cpu::floats_of(rows), cpu::floats_of(sum), sum.size(0), accumulate});
    }
    if (!accumulate) sum.zero_();
    // On a GPU, index_add_ adds in no fixed order.
    if (sum.is_cuda()) {
      at::_index_put_impl_(sum, {places}, rows, /*accumulate=*/true, /*unsafe=*/true);
    } else {
      sum.index_add_(0, places, rows);
    }
  });
}

at::Tensor embedding(const Weight& table, const at::Tensor& ids) {
  if (kernels() == Kernels::plain) return embedding_plain(table.differentiable(), ids);
  at::Tensor rows = embedding_plain(table.master(), ids).tensor_data();
  record("embedding", table.parts(), {rows}, [table, ids](const Tensors& gradients) {
    add_to_rows(table, ids, gradients[0]);
    return Tensors(1);
  });
  return rows;
}

}  // namespace depthroute::ops
