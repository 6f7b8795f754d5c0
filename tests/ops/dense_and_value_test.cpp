#include "dense_and_value_ops.h"
#include "ops/gelu/gelu.h"
#include "ops/linear/linear.h"
#include "support/scratch.h"

namespace depthroute::testing {
namespace {

INSTANTIATE_TEST_SUITE_P(On, DenseAndValueOps, DenseAndValueOps::builds(), DenseAndValueOps::name);

TEST_P(DenseAndValueOps, DenseMixAgreesWithTheStackedFormula) {
  for (int trial = 0; trial < 8; ++trial) {
    check_dense_mix({between(1, 2), between(1, 50), columns(3, trial % 4 == 0 ? 300 : 70)}, between(1, 14));
  }
}

TEST_P(DenseAndValueOps, DenseMixRefusesWeightsOfAnotherShape) {
  Tensors states = {placed(normal({3, 8}, at::kFloat))};
  const ops::Norm none = {{}, 0, at::kFloat};
  EXPECT_THAT([&] { ops::dense_mix(states, placed(normal({3, 2}, at::kFloat)), {none}); }, fails_with("the weights"));
  EXPECT_THAT([&] { ops::dense_mix(states, placed(normal({3, 2}, at::kFloat)), {none, none}); }, fails_with("1 or 4"));
}

TEST_P(DenseAndValueOps, ExactGeluAgreesWithAten) {
  for (const double deviation : {0.01, 1.0, 3.0, 1000.0}) {
    expect_agreement({normal({between(1, 600), between(1, 80)}, dtype(), deviation)},
                     [](const Tensors& x, at::ScalarType) { return Tensors{ops::exact_gelu(x[0])}; });
  }
}

TEST_P(DenseAndValueOps, EachPartOfAWeightMayHaveItsOwnInput) {
  for (int trial = 0; trial < 4; ++trial) {
    const std::vector<int64_t> shape = {2, between(1, 90), columns(1, 70)};
    const std::vector<int64_t> heights = {between(1, 70), between(1, 40), between(1, 40)};
    const at::Tensor matrix = normal({heights[0] + heights[1] + heights[2], shape[2]}, dtype()).to(at::kFloat);
    // A weight's parts must be leaves of their own, so the runs' gradients are collected here.
    std::vector<Tensors> runs;
    expect_agreement({normal(shape, dtype()), normal(shape, dtype())}, [&](const Tensors& x, at::ScalarType) {
      Tensors& parts = runs.emplace_back(beside(x[0], matrix).split_with_sizes(heights));
      for (at::Tensor& part : parts) part = part.tensor_data().requires_grad_();
      return Tensors{ops::linear_by_part({x[0], x[1], x[0]}, ops::Weight(parts))};
    });
    for (size_t part = 0; part < heights.size(); ++part) {
      EXPECT_TRUE(is_near(runs.front()[part].grad().cpu(), runs.back()[part].grad(), tolerance()));
    }
  }
}

TEST_P(DenseAndValueOps, ValueEmbeddingAgreesWithItsTwin) {
  for (int trial = 0; trial < 8; ++trial) {
    check_value_embedding(between(1, 3), between(1, trial == 0 ? 200 : 30), between(1, 5), columns(1, 80));
  }
}

TEST_P(DenseAndValueOps, ValueEmbeddingNeverReadsOutsideItsTable) {
  const auto embed = [&] {
    return ops::add_value_embedding(placed(normal({1, 1, 1, 8}, dtype())), placed(normal({5, 8}, dtype())),
                                    placed(integers({1, 1}, 5, 5)), placed(normal({1, 1, 12}, dtype())),
                                    placed(normal({1, 12}, at::kFloat)));
  };
  if (on_cuda_kernels()) {
    EXPECT_TRUE(embed().isnan().all().item<bool>());
  } else {
    EXPECT_ANY_THROW(embed());
  }
}

}  // namespace
}  // namespace depthroute::testing
