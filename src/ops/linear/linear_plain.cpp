#include <ATen/ops/linear.h>

#include "ops/linear/linear.h"

namespace depthroute::ops {

at::Tensor linear_plain(const at::Tensor& input, const at::Tensor& weight, std::optional<at::ScalarType> result) {
  return at::linear(input, weight.to(input.scalar_type())).to(result.value_or(input.scalar_type()));
}

}  // namespace depthroute::ops
