#include "model/model.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "small_models.h"
#include "support/every_build.h"
#include "support/scratch.h"

namespace depthroute::testing {
namespace {

TEST(Weights, AreSharedWithALenderWhereTheyFit) {
  const Model lender(config_of("svformer"), {});
  const Model model(config_of("delta"), {}, &lender.weights());
  const auto is_shared = [&](const std::string& name) {
    return model.weights()[name].data_ptr() == lender.weights()[name].data_ptr();
  };
  EXPECT_TRUE(is_shared("model.layers.0.self_attn.v_proj.weight"));
  EXPECT_TRUE(is_shared("model.layers.1.mlp.up_proj.weight"));
  // The lender has no values to follow these.
  EXPECT_FALSE(is_shared("model.layers.1.self_attn.k_proj.weight"));
}

class Models : public EveryBuild {
 protected:
  // With pathway tensors, gains and biases moved off their starting values, where many gradients are zero.
  Model make(const ModelConfig& config, bool trainable) {
    Model model(config, {.dtype = dtype(), .trainable = trainable});
    model.initialize(3);
    const at::NoGradGuard no_gradients;
    for (const Parameter& parameter : model.weights().parameters()) {
      const TensorSpec& spec = parameter.spec;
      // A matrix moves its outputs as far as the others move. Mixing weights far from their start magnify any rounding.
      const double deviation = spec.precision == Precision::compute ? 0.2 / std::sqrt(spec.shape[1]) : 0.2;
      if (!spec.start.empty()) parameter.value.add_(normal(spec.shape, at::kFloat, deviation));
    }
    return model;
  }

  // Each tensor's gradient, and the loss.
  static std::map<std::string, at::Tensor> gradients_of(const Model& model, const at::Tensor& tokens, bool recompute) {
    const at::Tensor loss = model.loss(model.hidden(tokens, {.recompute = recompute}), tokens.roll(-1, 1), 0.01);
    loss.backward();
    std::map<std::string, at::Tensor> results = {{"loss", loss.detach()}};
    for (const auto& [spec, value] : model.weights().parameters()) {
      const at::Tensor gradient = std::exchange(value.mutable_grad(), {});
      results[spec.name] = gradient.defined() ? gradient : loss.new_zeros(spec.shape);
    }
    return results;
  }

  static double tolerance() { return dtype() == at::kFloat ? 1e-4 : 0.1; }
};

INSTANTIATE_TEST_SUITE_P(On, Models, Models::builds(), Models::name);

// Each gradient is judged on its own scale: a routing query's is far smaller than a matrix's. The reference is float32.
TEST_P(Models, FusedKernelsAgreeWithPlainOnes) {
  for (const ModelConfig& config : configs()) {
    const Model model = make(config, true);
    const at::Tensor tokens = integers({2, 37}, 0, 46);
    const auto fused = gradients_of(model, tokens, false);
    ops::set_kernels(ops::Kernels::plain);
    const auto plain = gradients_of({config, {.trainable = true}, &model.weights()}, tokens, false);
    const auto rounded = gradients_of(model, tokens, false);
    ops::set_kernels(ops::Kernels::fused);
    const auto error = [&](const auto& got, const std::string& name) {
      return got.at(name).sub(plain.at(name)).norm().template item<double>();
    };
    // Where terms cancel, as they wholly do in a key's bias, rounding is all that is left. The twins show how much, at
    // their worst over the layers. The error of a gate or a mix is a single draw, so those are pooled.
    const auto kind_of = [&](std::string name) {
      if (name != "loss" && plain.at(name).numel() < 8) return std::string("coefficients");
      std::erase_if(name, [](char letter) { return std::isdigit(letter) != 0; });
      return name;
    };
    std::map<std::string, double> rounding;
    for (const auto& [name, expected] : plain)
      rounding[kind_of(name)] = std::max(rounding[kind_of(name)], error(rounded, name));
    for (const auto& [name, expected] : plain) {
      const double noise = dtype() == at::kFloat ? 1e-6 : 1e-4 + 3 * rounding[kind_of(name)];
      EXPECT_LE(error(fused, name), tolerance() * expected.norm().item<double>() + noise)
          << name << " of " << label(config);
    }
  }
}

TEST_P(Models, RecomputingChangesNoBit) {
  for (const ModelConfig& config : configs()) {
    const Model model = make(config, true);
    const at::Tensor tokens = integers({2, 21}, 0, 46);
    const auto kept = gradients_of(model, tokens, false);
    for (const auto& [name, gradient] : gradients_of(model, tokens, true)) {
      EXPECT_TRUE(gradient.equal(kept.at(name))) << name << " of " << label(config);
    }
  }
}

TEST_P(Models, ACacheWithRowsOfTheirOwnLengthsChangesNothing) {
  for (const ModelConfig& config : configs()) {
    const Model model = make(config, false);
    const at::Tensor tokens = integers({2, 15}, 0, 46);
    const at::Tensor expected = model.hidden(tokens);
    KvCache cache(15);
    // The last three of these are padding in the second row.
    model.hidden(at::stack({tokens[0], tokens[1].slice_scatter(integers({3}, 0, 46), 0, 4, 7)}).narrow(1, 0, 7),
                 {.cache = &cache});
    std::vector<int64_t> cached = {7, 4};
    for (const int64_t length : {1, 6, 1}) {
      const auto next = [&](const at::Tensor& rows) {
        return at::stack({rows[0].narrow(0, cached[0], length), rows[1].narrow(0, cached[1], length)});
      };
      EXPECT_TRUE(is_near(model.hidden({next(tokens), cached}, {.cache = &cache}), next(expected), tolerance()))
          << label(config);
      for (int64_t& count : cached) count += length;
    }
    EXPECT_EQ(cache.bytes(), 2 * 15 * cached_elements_per_token(model.config()) * at::elementSize(dtype()))
        << label(config);
  }
}

TEST_P(Models, ADocumentSeesNothingOfTheOneBefore) {
  for (const ModelConfig& config : configs()) {
    const Model model = make(config, false);
    const at::Tensor tokens = integers({1, 12}, 0, 46);
    Batch packed(at::cat({integers({1, 3}, 0, 46), tokens}, 1));
    packed.positions = packed.positions.sub(3).clamp_min(0);
    packed.document_starts = integers({1, 1}, 3, 3);
    EXPECT_TRUE(is_near(model.hidden(packed).slice(1, 3), model.hidden(tokens), tolerance())) << label(config);
  }
}

TEST(Model, VariantsStartFromTheSameBackbone) {
  Model baseline(config_of("baseline"), {});
  Model variant(config_of("delta+svformer"), {});
  baseline.initialize(5);
  variant.initialize(5);
  for (const Parameter& parameter : variant.weights().parameters()) {
    if (parameter.spec.role == TensorRole::pathway) continue;
    EXPECT_TRUE(parameter.value.equal(baseline.weights()[parameter.spec.name])) << parameter.spec.name;
  }
  variant.initialize(6);
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  EXPECT_FALSE(variant.weights()[name].equal(baseline.weights()[name]));
}

TEST(Model, ATableOfPositionsEnds) {
  Model model(config_of("baseline", Backbone::gpt2), {});
  model.initialize(1);
  const auto filled = [](at::IntArrayRef shape, int64_t value) { return at::empty(shape, at::kLong).fill_(value); };
  EXPECT_THAT([&] { model.hidden(filled({1, 38}, 7)); }, fails_with("needs 38 positions"));
  KvCache cache(40);
  model.hidden(filled({2, 37}, 7), {.cache = &cache});
  const Batch one_more(filled({2, 1}, 7), std::vector<int64_t>{5, 37});
  EXPECT_THAT([&] { model.hidden(one_more, {.cache = &cache}); }, fails_with("learned only 37"));
}

TEST(Model, SvFormerCachesOneLayersValues) {
  EXPECT_EQ(cached_elements_per_token(config_of("svformer")) * 10,
            cached_elements_per_token(config_of("baseline")) * 6);
}

// bf16 cannot hold these blocks as differences of states, since the embedding is thousands of times larger.
TEST(Model, SmallBlocksSurviveALargeStreamInBf16) {
  std::vector<at::Tensor> results;
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    Model model(config_of("attnres:blocks=2"), {.dtype = dtype});
    model.initialize(1);
    model.weights()["model.embed_tokens.weight"].select(1, 0).fill_(5000);
    // Every readout shuns the embedding, whose key is all along the first axis.
    for (const Parameter& parameter : model.weights().parameters()) {
      if (parameter.spec.name.ends_with("res_proj.weight")) parameter.value.select(1, 0).fill_(-10);
      if (parameter.spec.name.ends_with("o_proj.weight") || parameter.spec.name.ends_with("down_proj.weight")) {
        parameter.value.select(0, 0).zero_();
      }
    }
    results.push_back(model.hidden(at::empty({1, 4}, at::kLong).fill_(7)));
  }
  EXPECT_TRUE(is_near(results[1], results[0], 0.1));
}

TEST(Model, RefusesOptionsThatDoNotFit) {
  const auto building = [](const std::string& variant) { return [variant] { validate(config_of(variant)); }; };
  EXPECT_THAT(building("resformer:source=5"), fails_with("the nearest valid value is 4"));
  EXPECT_THAT(building("resformer:layers=4-9"), fails_with("the nearest valid value is 4-5"));
  EXPECT_THAT(building("resformer:source=2,layers=2"), fails_with("the nearest valid value is 3"));
  EXPECT_THAT(building("resformer:layers=early"), fails_with("is not all, late"));
  EXPECT_THAT(building("delta-block:blocks=0"), fails_with("the nearest valid value is 1"));
  EXPECT_THAT(building("delta:heads=4"), fails_with("the nearest valid value below it is 2"));
  ModelConfig narrow = config_of("value-embedding");
  narrow.width = 8;
  EXPECT_THAT([&] { validate(narrow); }, fails_with("the width is only 8"));
  EXPECT_THAT(building("cla:share=6"), fails_with("the nearest valid value is 5"));
  EXPECT_THAT(building("delta:partial=true"), fails_with("needs sources=blocks"));
  EXPECT_THAT(building("attnres:gate=true"), fails_with("needs read=add"));
  EXPECT_THAT(building("attnres:null=true"), fails_with("needs read=add"));
}

}  // namespace
}  // namespace depthroute::testing
