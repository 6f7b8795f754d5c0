#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <span>

namespace depthroute {

// What one forward pass reads, in training, scoring and generation alike. All tensors are int64, on the model's device.
struct Batch {
  Batch() = default;
  // Rows that begin at position 0.
  Batch(const at::Tensor& ids) : Batch(ids, {}) {}
  // Row r follows the `cached[r]` tokens that a cache holds of it.
  Batch(const at::Tensor& ids, std::span<const int64_t> cached);

  // Begins a new document after each `end_token`, if there is one. The rows of `on_host` start with this batch's
  // tokens, and lie on the CPU, so that no device is waited for.
  void mask_documents(const at::Tensor& on_host, std::optional<int64_t> end_token);

  at::Tensor tokens;     // [rows, length]
  at::Tensor positions;  // [rows or 1, length]
  // These two are an ops::AttentionMask. Undefined, each row is one document, and all rows end at `span`.
  at::Tensor document_starts;
  at::Tensor cache_offsets;  // [rows]: where each row's tokens go in the cache
  int64_t span = 0;          // the end of the furthest row, which the host must know without asking the device
};

}  // namespace depthroute
