#include "ops/sum/sum.h"

#include <algorithm>

#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/sum/sum_kernel.h"

namespace depthroute::ops {
namespace {

// Tensors as matrices with one row for each token. Values sliced out of a joint projection need no copy.
class TokenRows {
 public:
  explicit TokenRows(const Tensors& tensors) {
    for (const at::Tensor& tensor : tensors) {
      const bool sliced_heads = tensor.dim() == 4 && tensor.stride(3) == 1 && tensor.stride(2) == tensor.size(3) &&
                                tensor.stride(0) == tensor.size(1) * tensor.stride(1);
      const at::Tensor& held = tensors_.emplace_back(sliced_heads ? tensor : tensor.contiguous());
      rows_.push_back({held.data_ptr(), sliced_heads ? held.stride(1) : width(), cpu::type_of(held.scalar_type())});
    }
  }

  int64_t tokens() const { return tensors_[0].numel() / width(); }
  int64_t width() const { return tensors_[0].size(-1) * (tensors_[0].dim() == 4 ? tensors_[0].size(2) : 1); }
  const cpu::Rows* data() const { return rows_.data(); }

 private:
  Tensors tensors_;
  std::vector<cpu::Rows> rows_;
};

at::Tensor add_up(const Tensors& terms, const float* weights, at::ScalarType dtype) {
  const TokenRows rows(terms);
  at::Tensor sum = cpu::empty(terms[0].sizes(), dtype);
  cpu::launch(cpu::WeightedSum{rows.tokens(),
                               rows.width(),
                               rows.data(),
                               std::ssize(terms),
                               weights,
                               {sum.data_ptr(), rows.width(), cpu::type_of(dtype)}});
  return sum;
}

at::Tensor inner_products(const Tensors& terms, const at::Tensor& factor) {
  const TokenRows rows(terms);
  const TokenRows factor_rows({factor});
  at::Tensor products = cpu::empty({std::ssize(terms)}, at::kFloat);
  cpu::launch(cpu::InnerProducts{rows.tokens(), rows.width(), rows.data(), std::ssize(terms), *factor_rows.data(),
                                 cpu::floats_of(products)});
  return products;
}

}  // namespace

at::Tensor weighted_sum(const Tensors& terms, const at::Tensor& weights, at::ScalarType dtype) {
  if (!std::ranges::all_of(terms, cpu::has_kernels_for)) return weighted_sum_plain(terms, weights, dtype);
  std::vector<at::ScalarType> types;
  for (const at::Tensor& term : terms) {
    cpu::expect("weighted_sum", "a term", term, terms[0].sizes(), term.scalar_type());
    types.push_back(term.scalar_type());
  }
  cpu::expect("weighted_sum", "the weights", weights, {std::ssize(terms)}, at::kFloat);
  const at::Tensor factors = cpu::dense(weights);
  at::Tensor sum = add_up(terms, cpu::floats_of(factors), dtype);

  Tensors inputs = terms;
  inputs.push_back(weights);
  const Tensors kept = needs_gradient({weights}) ? terms : Tensors();
  record("weighted_sum", inputs, {sum}, [types, factors, kept](const Tensors& gradients) {
    const at::Tensor& gradient = gradients[0];
    Tensors results;
    for (size_t i = 0; i < types.size(); ++i) {
      const float weight = factors.defined() ? cpu::floats_of(factors)[i] : 1;
      const bool unchanged = weight == 1 && types[i] == gradient.scalar_type();
      results.push_back(unchanged ? gradient : add_up({gradient}, &weight, types[i]));
    }
    results.push_back(kept.empty() ? at::Tensor() : inner_products(kept, gradient));
    return results;
  });
  return sum;
}

}  // namespace depthroute::ops
