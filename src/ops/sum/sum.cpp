#include "ops/sum/sum.h"

#include <algorithm>

#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/cuda/ops.h"
#include "ops/expect.h"
#include "ops/sum/sum_kernel.h"
#include "ops/sum/token_matrix.h"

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

namespace {

class TokenRows {
 public:
  explicit TokenRows(const Tensors& tensors) {
    for (const at::Tensor& tensor : tensors) {
      const TokenMatrix& matrix = matrices_.emplace_back(tensor);
      rows_.push_back({matrix.values.data_ptr(), matrix.stride, cpu::type_of(tensor.scalar_type())});
    }
  }

  int64_t tokens() const { return matrices_[0].tokens; }
  int64_t width() const { return matrices_[0].width; }
  const cpu::Rows* data() const { return rows_.data(); }

 private:
  std::vector<TokenMatrix> matrices_;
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
  const bool on_gpu = std::ranges::all_of(terms, cuda::has_kernels_for);
  if (!on_gpu && (!std::ranges::all_of(terms, cpu::has_kernels_for) || dtype == at::kHalf)) {
    return weighted_sum_plain(terms, weights, dtype);
  }
  std::vector<at::ScalarType> types;
  for (const at::Tensor& term : terms) {
    expect_on(terms[0].device(), "weighted_sum", "a term", term, terms[0].sizes(), term.scalar_type());
    types.push_back(term.scalar_type());
  }
  expect_on(terms[0].device(), "weighted_sum", "the weights", weights, {std::ssize(terms)}, at::kFloat);
  if (on_gpu) return cuda::weighted_sum(terms, weights, dtype);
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
