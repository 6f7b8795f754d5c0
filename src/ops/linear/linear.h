#pragma once

#include <optional>

#include "ops/weight.h"

namespace depthroute::ops {

// input [..., in] times the transpose of weight [out, in], in the input's type with float32 sums. A float32 weight is
// rounded on the way in. The result has the input's type unless `result` says otherwise.
at::Tensor linear(const at::Tensor& input, const Weight& weight, std::optional<at::ScalarType> result = {});
at::Tensor linear_plain(const at::Tensor& input, const at::Tensor& weight, std::optional<at::ScalarType> result = {});

// The same with an input for each of the weight's parts. Their results lie side by side, as one input's would.
at::Tensor linear_by_part(const Tensors& inputs, const Weight& weight);

}  // namespace depthroute::ops
