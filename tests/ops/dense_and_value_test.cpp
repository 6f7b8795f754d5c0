#include "dense_and_value_ops.h"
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
