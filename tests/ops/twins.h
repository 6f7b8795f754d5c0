#pragma once

#include <cmath>
#include <functional>

#include "ops/autograd.h"
#include "support/every_build.h"

namespace depthroute::testing {

using ops::Tensors;

class Twins : public EveryBuild {
 protected:
  using Op = std::function<Tensors(const Tensors& inputs, at::ScalarType dtype)>;

  static double tolerance() { return dtype() == at::kFloat ? 5e-5 : 2e-2; }

  // Runs `op` on the fused kernels, and on the plain twins in float32, and compares all outputs and all gradients.
  // Any input or output may be undefined. A second fused run must give the same bits.
  void expect_agreement(const Tensors& inputs, const Op& op, double slack = 1, double floor = 1e-3) {
    Tensors seeds;
    const Tensors got = outputs_and_gradients(inputs, op, ops::Kernels::fused, seeds);
    const Tensors again = outputs_and_gradients(inputs, op, ops::Kernels::fused, seeds);
    const Tensors expected = outputs_and_gradients(inputs, op, ops::Kernels::plain, seeds);
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string what =
          i < seeds.size() ? "output " + std::to_string(i) : "gradient " + std::to_string(i - seeds.size());
      ASSERT_EQ(got[i].defined(), expected[i].defined()) << what;
      if (!got[i].defined()) continue;
      // A scalar's gradient is one sum of many terms that cancel, so its error is judged against their size.
      const bool one_sum = i >= seeds.size() && got[i].dim() == 0;
      const double least_scale = one_sum ? floor * std::sqrt(got[0].numel()) : floor;
      EXPECT_TRUE(is_near(got[i], expected[i], tolerance() * slack, least_scale)) << what;
      EXPECT_TRUE(got[i].equal(again[i])) << what << " differs between two runs";
    }
  }

 private:
  Tensors outputs_and_gradients(const Tensors& inputs, const Op& op, ops::Kernels kernels, Tensors& seeds) {
    const bool plain = kernels == ops::Kernels::plain;
    Tensors leaves;
    for (const at::Tensor& input : inputs) {
      leaves.push_back(input.defined() ? (plain ? input.to(at::kFloat) : input).detach().requires_grad_() : input);
    }
    ops::set_kernels(kernels);
    Tensors results = op(leaves, plain ? at::kFloat : dtype());
    at::Tensor total;
    for (size_t i = 0; i < results.size(); ++i) {
      if (i == seeds.size()) seeds.push_back(results[i].defined() ? normal(results[i].sizes(), dtype()) : at::Tensor());
      if (!results[i].defined()) continue;
      const at::Tensor term = results[i].to(at::kFloat).mul(seeds[i].to(at::kFloat)).sum();
      total = total.defined() ? total.add(term) : term;
    }
    total.backward();
    ops::set_kernels(ops::Kernels::fused);
    for (const at::Tensor& leaf : leaves) {
      results.push_back(!leaf.defined() || leaf.grad().defined() ? (leaf.defined() ? leaf.grad() : leaf)
                                                                 : leaf.new_zeros(leaf.sizes()));
    }
    return results;
  }
};

}  // namespace depthroute::testing
