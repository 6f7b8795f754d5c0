#include "retrofit/retrofit.h"

#include <ATen/ops/empty.h>

#include <set>
#include <span>

#include "base/random.h"
#include "run/plan.h"
#include "support/scratch.h"
#include "train/trainer.h"

namespace depthroute {
namespace {

using ::testing::HasSubstr;
using testing::Scratch;

std::vector<std::string> every_name() {
  std::vector<std::string> names = {
      "delta:gate=true",
      "delta:null=true",
      "delta-block:blocks=2,partial=true",
      "delta-block:blocks=2,null=true",
      "delta-block:gate=false",
      "route:sources=states",
      "route:sources=states,read=replace",
      "route:sources=published-blocks,read=replace",
      "denseformer:dilation=2,period=2",
      "hidden-residual:first=0.5",
      "resformer-learnable:rescale=true,source=2",
      "resformer-constant:learn=true",
      "resformer:first=0,own=1",
      "neutreno:weight=0",
      "cla:share=1",
      "delta-block+resformer-plus",
      "delta+svformer",
  };
  for (const PathwayDefinition& pathway : pathway_table()) {
    names.push_back(pathway.name);
    for (const PathwayAlias& alias : pathway.aliases) names.push_back(alias.name);
  }
  return names;
}

// A model on disk, with weights large enough that a norm's eps is as small a part of its input as in a trained one.
class Retrofits : public ::testing::TestWithParam<Backbone> {
 protected:
  Retrofits() {
    config.backbone = GetParam();
    config.layers = 4;
    config.width = 16;
    config.heads = config.kv_heads = 2;
    config.head_width = 8;
    config.ffn = 24;
    config.vocab = 37;
    config.max_positions = 16;
    config.init_std = 0.3;
    config.eps = 1e-8;
    Model model(config, {});
    model.initialize(1);
    save_model(folder.path(), model, std::nullopt);
    Random random(1);
    for (int64_t& token : std::span(rows.data_ptr<int64_t>(), rows.numel())) token = random.below(config.vocab);
  }

  Retrofit retrofit(const std::string& name) const {
    return plan_retrofit(read_stored_tensors(folder.path(), config), config, Variant::parse(name));
  }

  RunPlan plan_for(const std::string& name) const {
    RunPlan plan;
    plan.model = config;
    plan.model.variant = retrofit(name).after;
    plan.from = std::make_shared<const StartingPoint>(folder.path());
    plan.placement.trainable = true;
    plan.settings.schedule = {.steps = 12, .peak = 4e-2};
    plan.settings.micro_batch = rows.size(0);
    return plan;
  }

  at::Tensor logits(const std::string& name) const {
    const Model model = starting_model(plan_for(name));
    const at::NoGradGuard no_gradients;
    return model.logits(model.hidden(rows));
  }

  Scratch folder;
  ModelConfig config;
  at::Tensor rows = at::empty({4, 13}, at::kLong);
};

TEST_P(Retrofits, ChangeTheLogitsOnlyWhereTheySaySo) {
  const at::Tensor original = logits("baseline");
  for (const std::string& name : every_name()) {
    const auto difference = logits(name).sub(original).abs().max().item<double>();
    if (retrofit(name).change == LogitChange::expected) {
      EXPECT_GT(difference, 0.05) << name;
    } else {
      EXPECT_LT(difference, 1e-4) << name;
    }
  }
}

TEST_P(Retrofits, KeepTheLogitsWhereverThereAreTensorsToStart) {
  for (const PathwayDefinition& pathway : pathway_table()) {
    const bool adds_tensors = count_parameters(plan_for(pathway.name).model) > count_parameters(config);
    const bool loses_layer_norms = pathway.name == "gated-residual" && GetParam() == Backbone::gpt2;
    EXPECT_EQ(retrofit(pathway.name).change != LogitChange::expected, adds_tensors && !loses_layer_norms)
        << pathway.name;
  }
}

TEST_P(Retrofits, SetOnlyOptionsThatTheNameLeavesOpen) {
  for (const auto& [asked, expected] : std::vector<std::pair<std::string, std::string>>{
           {"delta", "delta"},
           {"delta-block", "delta-block:gate=true"},
           {"delta-block:partial=true", "delta-block:partial=true"},
           {"delta-block:gate=false", "delta-block"},
           {"attnres", "attnres"},
           {"hidden-residual:first=0.5", "hidden-residual:own=1"},
           {"resformer", "resformer"},
           {"resformer-learnable", "resformer:learn=true,first=0,own=1"},
           {"resformer-constant:learn=true", "resformer:learn=true,first=2,own=1"},
       }) {
    EXPECT_EQ(retrofit(asked).after.full_name(), Variant::parse(expected).full_name()) << asked;
  }
}

TEST_P(Retrofits, AdviseOnlyWhatWorks) {
  int64_t advised = 0;
  for (const std::string& name : every_name()) {
    const std::string advice = retrofit(name).advice;
    const size_t end = advice.find("' would keep them");
    if (end == std::string::npos) continue;
    EXPECT_NE(retrofit(advice.substr(1, end - 1)).change, LogitChange::expected) << name;
    ++advised;
  }
  EXPECT_GE(advised, 8);
  EXPECT_THAT(retrofit("neutreno").advice, HasSubstr("no start of 'neutreno' keeps them"));
}

// The route tensors that the output does not depend on: a readout with one source has no use for a query, and the
// first sublayer of read=add, with none, has none for a gate. Those are found by moving each tensor on its own.
std::set<std::string> idle_tensors(const RunPlan& plan, const at::Tensor& rows) {
  const Model model = starting_model(plan);
  const at::NoGradGuard no_gradients;
  std::vector<Parameter> added = model.weights().parameters();
  std::erase_if(added, [](const Parameter& parameter) { return parameter.spec.role != TensorRole::pathway; });
  for (const Parameter& parameter : added) parameter.value.add_(0.2);
  const at::Tensor reference = model.hidden(rows);
  std::set<std::string> idle;
  for (const auto& [spec, value] : added) {
    if (spec.name.find("_res_") == std::string::npos) continue;
    const at::Tensor kept = value.clone();
    value.mul_(2);
    if (model.hidden(rows).sub(reference).abs().max().item<double>() < 1e-5) idle.insert(spec.name);
    value.copy_(kept);
  }
  return idle;
}

TEST_P(Retrofits, LearnWithTheBackboneFrozen) {
  for (const std::string& name : every_name()) {
    RunPlan plan = plan_for(name);
    plan.settings.rates.frozen.emplace_back("backbone");
    if (plan.settings.rates.count_trainable(plan.model) == 0) continue;
    const std::set<std::string> idle = idle_tensors(plan, rows);
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      SCOPED_TRACE(concat(name, " in ", dtype));
      plan.placement.dtype = dtype;
      const Model start = starting_model(plan);
      Trainer trainer(starting_model(plan), plan.settings);
      const double first = trainer.step(rows).loss;
      double last = first;
      while (trainer.steps_done() < plan.settings.schedule.steps) last = trainer.step(rows).loss;
      EXPECT_LT(last, first - 0.01);
      for (const auto& [spec, value] : trainer.model().weights().parameters()) {
        const auto moved = value.sub(start.weights()[spec.name]).abs().max().item<double>();
        if (spec.role != TensorRole::pathway) {
          EXPECT_EQ(moved, 0) << spec.name;
        } else if (!idle.contains(spec.name)) {
          EXPECT_GT(moved, 1e-4) << spec.name;
        }
      }
    }
  }
}

TEST_P(Retrofits, SetTheStreamsApart) {
  for (const auto& [name, tensor] : {std::pair("mhc", "attn_hc.base"), std::pair("identity-hc", "attn_hc.base"),
                                     std::pair("gated-residual", "attn_hyper_connection.block_inject_weight.weight")}) {
    const RunPlan plan = plan_for(name);
    Trainer trainer(starting_model(plan), plan.settings);
    while (trainer.steps_done() < plan.settings.schedule.steps) trainer.step(rows);
    // The weights with which the second layer writes to two of the streams.
    const at::Tensor& writes = trainer.model().weights()[layer_tensor(1, tensor)];
    const int64_t first = writes.dim() == 1 ? 4 : 0;
    EXPECT_GT(writes[first].sub(writes[first + 3]).abs().max().item<double>(), 1e-3) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(, Retrofits, ::testing::Values(Backbone::qwen3, Backbone::gpt2),
                         [](const auto& info) { return backbone_name(info.param); });

}  // namespace
}  // namespace depthroute
