#pragma once

#include <ATen/core/Tensor.h>

namespace depthroute::ops {

// What limits a query's keys besides causality. Both are int64, and either may be undefined.
struct AttentionMask {
  // [rows, any]: the positions, ascending, at which a new document begins. A query sees only its own document's keys.
  // A row with fewer documents than another fills up with positions past its end.
  at::Tensor document_starts = {};
  // [rows]: the position of each row's first query, if the queries are not the last of the span. Keys and values after
  // a row's last query are never seen, but must be finite. Only without gradients.
  at::Tensor offsets = {};
};

// Causal grouped-query attention. Queries and the result are [rows, length, heads, width]; keys and values are
// [rows, span, KV heads, width].
at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     const AttentionMask& mask = {});
at::Tensor attention_plain(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                           const AttentionMask& mask = {});

}  // namespace depthroute::ops
