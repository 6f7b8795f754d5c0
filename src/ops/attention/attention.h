#pragma once

#include <ATen/core/Tensor.h>

namespace depthroute::ops {

// Causal grouped-query attention. Queries and the result are [rows, length, heads, width]; keys and values are
// [rows, span, KV heads, width]. The queries stand at the last `length` of the `span` positions.
// `padding`, if defined, is int64 [rows]: that many positions at the start of a row are seen only by themselves.
at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     const at::Tensor& padding = {});
at::Tensor attention_plain(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                           const at::Tensor& padding = {});

}  // namespace depthroute::ops
