#include "infer/held_out_rows.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "infer/limits.h"

namespace depthroute {

std::vector<std::vector<int64_t>> RowSample::batches() const {
  const int64_t batch = std::max<int64_t>(1, kTokensPerPass / length);
  std::vector<std::vector<int64_t>> starts;
  for (int64_t row = 0; row < count; ++row) {
    if (row % batch == 0) starts.emplace_back();
    starts.back().push_back(static_cast<int64_t>(static_cast<__int128>(row) * available / count) * length);
  }
  return starts;
}

at::Tensor read_token_rows(const TokenSequence& tokens, std::span<const int64_t> starts, int64_t length,
                           int64_t vocabulary) {
  at::Tensor rows = at::empty({std::ssize(starts), length + 1}, at::kLong);
  const std::span<int64_t> ids(rows.data_ptr<int64_t>(), rows.numel());
  for (int64_t row = 0; row < std::ssize(starts); ++row) {
    tokens.read(starts[row], ids.subspan(row * (length + 1), length + 1));
  }
  // Only a bad row pays for the scan of the whole data, which names the file and the position.
  if (std::ranges::max(ids) >= vocabulary) tokens.require_below(vocabulary);
  return rows;
}

std::vector<double> nats_by_row(const Model& model, const at::Tensor& rows, const ForwardOptions& options) {
  const int64_t length = rows.size(1) - 1;
  const at::Tensor placed = rows.to(model.placement().device);
  Batch inputs(placed.narrow(1, 0, length).contiguous());
  inputs.mask_documents(rows, model.config().document_end);
  const at::Tensor hidden = model.hidden(inputs, options);
  const at::Tensor scores = model.log_probabilities(hidden, placed.narrow(1, 1, length).contiguous());
  const at::Tensor nats = scores.cpu().sum(1, /*keepdim=*/false, at::kDouble).neg();
  return {nats.const_data_ptr<double>(), nats.const_data_ptr<double>() + nats.numel()};
}

}  // namespace depthroute
