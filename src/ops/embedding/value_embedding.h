#pragma once

#include "ops/weight.h"

namespace depthroute::ops {

// Adds each token's row of a table [vocabulary, heads · head width] to its values [rows, length, heads, head width],
// through a gate for each head:
//
//   values + 3 · sigmoid(gate · input[:gate's width]) · table[id]
//
// `gate` is float32 [heads, at most 32], and `input` [rows, length, width] has the values' type. The fused op writes
// over `values`, so nothing may need them afterwards.
at::Tensor add_value_embedding(const at::Tensor& values, const Weight& table, const at::Tensor& ids,
                               const at::Tensor& input, const at::Tensor& gate);
at::Tensor add_value_embedding_plain(const at::Tensor& values, const at::Tensor& table, const at::Tensor& ids,
                                     const at::Tensor& input, const at::Tensor& gate);

}  // namespace depthroute::ops
