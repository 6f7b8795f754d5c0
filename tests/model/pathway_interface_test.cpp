// The wider parts of the pathway interface, each against a baseline that must compute the same.

#include "model/attention/pathway.h"
#include "model/model.h"
#include "model/stream/pathway.h"
#include "ops/embedding/embedding.h"
#include "ops/linear/linear.h"
#include "small_models.h"
#include "support/every_build.h"

namespace depthroute::testing {
namespace {

// The baseline's stream, without the norms' gains, with the keys' input negated and the values' doubled.
class ThreeInputs final : public StreamPathway {
 public:
  bool replaces_norms() const override { return true; }

  std::unique_ptr<StreamPass> begin(const Weights& /*weights*/, const at::Tensor& embedding,
                                    at::ScalarType /*dtype*/) const override {
    return std::make_unique<Pass>(embedding);
  }

 private:
  class Pass final : public StreamPass {
   public:
    explicit Pass(at::Tensor embedding) : stream_(std::move(embedding)) {}

    SublayerInput next(int64_t done, const at::Tensor& output, const ops::Norm& norm) override {
      EXPECT_FALSE(norm.gain.defined());
      if (done > 0) stream_ = stream_.add(output);
      const at::Tensor unit = ops::unit_rms(stream_, norm.eps).to(norm.dtype);
      return {unit, unit.neg(), unit.mul(2)};
    }
    void show_to(Probe& /*probe*/) override {}

   private:
    at::Tensor stream_;
  };
};

// Projects the first layer's values by a matrix of its own, and adds a row of a table for each token.
class OwnValues final : public AttentionPathway {
 public:
  std::vector<TensorSpec> tensors() const override {
    const auto matrix = [](const char* name, std::vector<int64_t> shape) {
      return TensorSpec{
          .name = name, .shape = std::move(shape), .role = TensorRole::pathway, .precision = Precision::compute};
    };
    return {matrix("model.own_values", {12, 22}), matrix("model.token_values", {47, 12})};
  }

  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& /*carried*/) const override {
    if (site.layer > 0) return site.attend_cached(heads);
    const at::Tensor values = ops::linear(site.input, site.weights->matrix("model.own_values"))
                                  .add(ops::embedding(site.weights->matrix("model.token_values"), site.batch.tokens));
    return site.attend_cached({heads.queries, heads.keys, values.to(site.input.scalar_type()).view_as(heads.values)});
  }
};

class WiderPathways : public EveryBuild {
 protected:
  static Model make(const ModelConfig& config) {
    Model model(config, {.dtype = dtype(), .trainable = true});
    model.initialize(1);
    return model;
  }

  static at::Tensor gradient_of(const Model& model, const std::string& name) { return model.weights()[name].grad(); }

  void expect_same_output(const Model& model, const Model& reference, bool recompute) {
    const at::Tensor got = model.hidden(tokens_, {.recompute = recompute});
    const at::Tensor expected = reference.hidden(tokens_);
    EXPECT_TRUE(is_near(got, expected, kTolerance));
    const at::Tensor seed = normal(got.sizes(), dtype());
    got.backward(seed);
    expected.backward(seed);
    EXPECT_TRUE(is_near(gradient_of(model, kEmbeddingTensor), gradient_of(reference, kEmbeddingTensor), kTolerance));
  }

  static constexpr double kTolerance = 1e-4;
  at::Tensor tokens_ = integers({2, 19}, 0, 30);
};

INSTANTIATE_TEST_SUITE_P(On, WiderPathways, ::testing::Values(WiderPathways::ParamType("portable", at::kFloat)),
                         WiderPathways::name);

TEST_P(WiderPathways, MayReplaceTheNormsAndGiveAttentionThreeInputs) {
  const PathwayDefinition definition = {
      .name = "three", .summary = "", .make_stream = construct<StreamPathway, ThreeInputs>};
  for (const char* variant : {"baseline", "svformer", "cla"}) {
    for (const bool recompute : {false, true}) {
      ModelConfig config = config_of(variant, Backbone::qwen2);
      const Model reference = make(config);
      for (const auto& [spec, value] : reference.weights().parameters()) {
        if (spec.name.ends_with("k_proj.weight")) value.detach().neg_();
        if (spec.name.ends_with("v_proj.weight")) value.detach().mul_(2);
      }
      config.variant.stream = PathwayChoice{&definition, Options(definition.options)};
      const Model model = make(config);
      EXPECT_FALSE(model.weights().find("model.norm.weight").defined());
      expect_same_output(model, reference, recompute);
      const std::string values = layer_tensor(0, "self_attn.v_proj.weight");
      EXPECT_TRUE(is_near(gradient_of(model, values), gradient_of(reference, values).mul(2), kTolerance));
    }
  }
}

TEST_P(WiderPathways, SeeTheTokensAndTheNormedInputAndMayHaveMatrices) {
  const PathwayDefinition definition = {
      .name = "own", .summary = "", .make_attention = construct<AttentionPathway, OwnValues>};
  const std::string values = layer_tensor(0, "self_attn.v_proj.weight");
  for (const bool recompute : {false, true}) {
    ModelConfig config = config_of("baseline");
    const Model reference = make(config);
    config.variant.attention = PathwayChoice{&definition, Options(definition.options)};
    const Model model = make(config);
    reference.weights()[values].detach().copy_(model.weights()["model.own_values"].detach());
    model.weights()["model.token_values"].detach().zero_();
    expect_same_output(model, reference, recompute);
    EXPECT_TRUE(is_near(gradient_of(model, "model.own_values"), gradient_of(reference, values), kTolerance));
    const at::Tensor touched = gradient_of(model, "model.token_values").ne(0).any(1);
    EXPECT_TRUE(touched.equal(tokens_.flatten().bincount({}, 47).gt(0)));
  }
}

}  // namespace
}  // namespace depthroute::testing
