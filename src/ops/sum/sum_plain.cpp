#include "ops/sum/sum.h"

namespace depthroute::ops {

at::Tensor weighted_sum_plain(const std::vector<at::Tensor>& terms, const at::Tensor& weights, at::ScalarType dtype) {
  at::Tensor sum;
  for (size_t i = 0; i < terms.size(); ++i) {
    at::Tensor term = terms[i].to(at::kFloat);
    if (weights.defined()) term = term.mul(weights[static_cast<int64_t>(i)]);
    sum = sum.defined() ? sum.add(term) : term;
  }
  return sum.to(dtype);
}

}  // namespace depthroute::ops
