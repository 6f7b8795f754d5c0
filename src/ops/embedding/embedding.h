#pragma once

#include "ops/weight.h"

namespace depthroute::ops {

// The table's rows for int64 ids [...], in float32. The backward pass touches only those rows of the table's gradient.
at::Tensor embedding(const Weight& table, const at::Tensor& ids);
at::Tensor embedding_plain(const at::Tensor& table, const at::Tensor& ids);

}  // namespace depthroute::ops
