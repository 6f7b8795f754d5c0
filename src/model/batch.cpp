#include "model/batch.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "base/error.h"

namespace depthroute {

Batch::Batch(const at::Tensor& ids, std::span<const int64_t> cached) : tokens(ids) {
  require(cached.empty() || std::ssize(cached) == ids.size(0), "a batch of ", ids.size(0), " rows cannot follow ",
          cached.size(), " cached ones");
  const auto [least, most] = cached.empty() ? std::ranges::minmax_result<int64_t>{0, 0} : std::ranges::minmax(cached);
  span = most + ids.size(1);
  if (least == most) {
    positions = at::arange(most, span, ids.options()).unsqueeze(0);
    return;
  }
  cache_offsets =
      at::tensor(at::IntArrayRef(cached.data(), cached.size()), at::kLong).to(ids.options(), /*non_blocking=*/true);
  positions = cache_offsets.unsqueeze(1).add(at::arange(ids.size(1), ids.options()));
}

}  // namespace depthroute
