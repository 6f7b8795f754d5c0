// The GPU's path without a GPU: no pass may read from the device, or bring it a tensor from the host.

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <array>

#include "model/model.h"
#include "ops/runtime.h"
#include "small_models.h"
#include "support/meta_device.h"
#include "support/scratch.h"

namespace depthroute::testing {
namespace {

at::Tensor meta_tokens(at::IntArrayRef shape) {
  return at::empty(shape, at::TensorOptions(at::kMeta).dtype(at::kLong));
}

void train_once(const Model& model, bool recompute) {
  const at::Tensor tokens = meta_tokens({2, 9});
  model.loss(model.hidden(tokens, {.recompute = recompute}), tokens, 0.5).backward();
}

class OnMeta : public ::testing::TestWithParam<ops::Kernels> {
 protected:
  void SetUp() override { ops::set_kernels(GetParam()); }
  void TearDown() override { ops::set_kernels(ops::Kernels::fused); }
};

INSTANTIATE_TEST_SUITE_P(With, OnMeta, ::testing::Values(ops::Kernels::fused, ops::Kernels::plain),
                         [](const auto& test) { return test.param == ops::Kernels::fused ? "Kernels" : "Twins"; });

TEST_P(OnMeta, EveryVariantTrains) {
  size_t turn = 0;
  for (const ModelConfig& config : configs()) {
    const at::ScalarType dtype = std::array{at::kBFloat16, at::kHalf, at::kFloat}[turn++ % 3];
    const Model model(config, {.device = at::kMeta, .dtype = dtype, .trainable = true});
    const StrayHostTensors strays;
    train_once(model, /*recompute=*/turn % 4 < 2);
    EXPECT_THAT(strays.ops(), ::testing::IsEmpty()) << label(config);
    const at::Tensor gradient = model.weights()[kEmbeddingTensor].grad();
    EXPECT_TRUE(gradient.is_meta() && gradient.scalar_type() == at::kFloat) << label(config);
  }
}

TEST_P(OnMeta, EveryVariantScoresAndDecodes) {
  for (const ModelConfig& config : configs()) {
    const Model model(config, {.device = at::kMeta, .dtype = at::kBFloat16});
    const StrayHostTensors strays;
    KvCache cache(8);
    const ForwardOptions options = {.cache = &cache};
    const at::Tensor tokens = meta_tokens({2, 5});
    EXPECT_EQ(model.log_probabilities(model.hidden(tokens, options), tokens).sizes(), tokens.sizes());
    EXPECT_EQ(model.logits(model.hidden({meta_tokens({2, 1}), std::vector<int64_t>{5, 3}}, options)).size(-1),
              config.vocab);
    EXPECT_THAT(strays.ops(), ::testing::IsEmpty()) << label(config);
  }
}

TEST(Meta, CatchesAReadAndACopyFromTheHost) {
  const StrayHostTensors strays;
  const at::Tensor on_device = meta_tokens({3});
  EXPECT_THROW(on_device.sum().item<int64_t>(), c10::Error);
  EXPECT_THAT(strays.ops(), ::testing::IsEmpty());
  on_device.add(at::zeros({3}, at::kLong).to(at::kMeta));
  EXPECT_THAT(strays.ops(), ::testing::ElementsAre("aten::copy_"));
}

TEST(Meta, CatchesAHostTensorThatAKernelIsGiven) {
  complete_meta_device();
  const Model model(config_of("baseline"), {.device = at::kMeta});
  const at::Tensor hidden = model.hidden(meta_tokens({1, 4}));
  EXPECT_THAT([&] { model.log_probabilities(hidden, at::zeros({1, 4}, at::kLong)); },
              fails_with("on cpu, but must be"));
}

}  // namespace
}  // namespace depthroute::testing
