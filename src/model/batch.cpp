#include "model/batch.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <vector>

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

void Batch::mask_documents(const at::Tensor& on_host, std::optional<int64_t> end_token) {
  if (!end_token) return;
  const auto ids = on_host.accessor<int64_t, 2>();
  std::vector<std::vector<int64_t>> starts(tokens.size(0));
  size_t most = 0;
  for (int64_t row = 0; row < tokens.size(0); ++row) {
    for (int64_t position = 1; position < span; ++position) {
      if (ids[row][position - 1] == *end_token) starts[row].push_back(position);
    }
    most = std::max(most, starts[row].size());
  }
  if (most == 0) return;
  const at::Tensor table = at::full({tokens.size(0), static_cast<int64_t>(most)}, span, at::kLong);
  for (size_t row = 0; row < starts.size(); ++row) {
    std::ranges::copy(starts[row], table.data_ptr<int64_t>() + (row * most));
  }
  document_starts = table.to(tokens.options(), /*non_blocking=*/true);
}

}  // namespace depthroute
