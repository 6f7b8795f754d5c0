#include "study/timing_key.h"

#include <gtest/gtest.h>

#include <functional>
#include <set>

#include "model/tensor_table.h"
#include "support/small_training.h"

namespace depthroute {
namespace {

using PlanChange = std::function<void(RunPlan&)>;

std::string key_after(const PlanChange& change, const Settings& overrides = {}) {
  RunPlan plan = testing::small_plan("delta");
  change(plan);
  return timing_key(plan, overrides, Json::object());
}

// Studies store it, so no later setting, option or config key may show in it.
TEST(TimingKey, KeepsItsText) {
  EXPECT_EQ(timing_key(testing::small_plan("delta-block:blocks=2+svformer"), {}, Json::object()),
            concat("route:sources=blocks,blocks=2+svformer backbone=qwen3 layers=2 width=16 heads=2 kv-heads=1 "
                   "head-width=8 ffn=24 vocab=37 parameters=",
                   count_parameters(testing::small_plan("delta-block:blocks=2+svformer").model),
                   " batch=5 length=9 dtype=float32"));
}

TEST(TimingKey, IgnoresWhatCostsNoTimeAndTheStudysOwnRuntime) {
  const std::string key = key_after([](RunPlan& plan) {
    plan.settings.schedule = {.steps = 77, .peak = 1};
    plan.settings.seed = 4;
    plan.model.init_std = 0.1;
    plan.model.eos_tokens = {3};
    plan.settings.micro_batch = 1;
    plan.settings.recompute = true;
  });
  EXPECT_EQ(key, key_after([](RunPlan&) {}, {{"lr", "0.01"}, {"save-every", "500"}}));
}

TEST(TimingKey, TellsApartWhatChangesAStepsTime) {
  const std::vector<PlanChange> changes = {
      [](RunPlan&) {}, [](RunPlan& plan) { plan.model.variant = Variant::parse("delta:null=true"); },
      [](RunPlan& plan) { plan.model.kv_heads = 2; }, [](RunPlan& plan) { plan.model.tied = false; },
      [](RunPlan& plan) { plan.settings.batch = 6; }, [](RunPlan& plan) { plan.settings.length = 10; },
      [](RunPlan& plan) { plan.placement.dtype = at::kBFloat16; },
      // As many parameters, but the backward pass stops elsewhere.
      [](RunPlan& plan) { plan.settings.rates.frozen.emplace_back("layers.0.mlp"); },
      [](RunPlan& plan) { plan.settings.rates.frozen.emplace_back("layers.1.mlp"); }};
  std::set<std::string> keys = {key_after(changes.front(), {{"recompute", "false"}}),
                                key_after(changes.front(), {{"micro-batch", "5"}})};
  for (const PlanChange& change : changes) keys.insert(key_after(change));
  EXPECT_EQ(keys.size(), changes.size() + 2);
}

}  // namespace
}  // namespace depthroute
