#pragma once

#include "ops/weight.h"

namespace depthroute::ops {

// The table's rows for int64 ids [...], in float32. The backward pass touches only those rows of the table's gradient.
at::Tensor embedding(const Weight& table, const at::Tensor& ids);
at::Tensor embedding_plain(const at::Tensor& table, const at::Tensor& ids);

// Adds each id's float32 piece [..., width] to that row of the table's gradient, in a fixed order.
void add_to_rows(const Weight& table, const at::Tensor& ids, const at::Tensor& pieces);

}  // namespace depthroute::ops
