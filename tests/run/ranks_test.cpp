#include <limits>

#include "support/scratch.h"
#include "support/small_training.h"
#include "support/thread_ranks.h"
#include "run/checkpoints.h"

namespace depthroute {
namespace {

using namespace testing;

// Three ranks have two, two and one of the five rows, and divide no tensor evenly.
void expect_as_alone(const RunPlan& plan, double tolerance = 1e-4) {
  Trainer alone = make_trainer(plan);
  std::vector<StepResult> expected(3);
  for (StepResult& result : expected) result = take_step(alone, /*by_layer=*/true);
  on_ranks(3, [&](Ranks& ranks) {
    Trainer trainer = starting_trainer(plan, ranks);
    for (const StepResult& wanted : expected) {
      const StepResult result = take_step(trainer, /*by_layer=*/true);
      EXPECT_NEAR(result.loss, wanted.loss, tolerance / 10);
      EXPECT_NEAR(result.gradient_norm, wanted.gradient_norm, tolerance);
      EXPECT_NEAR(result.gradient_parts.value().mlp[1], wanted.gradient_parts.value().mlp[1], tolerance);
    }
    EXPECT_LE(largest_difference(trainer, alone), tolerance);
  });
}

TEST(Ranks, TrainAsOneProcessDoes) {
  for (const char* variant : {"delta:null=true,gate=true", "resformer-plus+delta-block", "attnres+svformer"}) {
    for (const bool recompute : {false, true}) {
      SCOPED_TRACE(concat(variant, recompute ? ", recomputed" : ""));
      RunPlan plan = small_plan(variant);
      plan.settings.recompute = recompute;
      plan.settings.micro_batch = recompute ? 1 : 2;
      plan.settings.optimizer.epsilon = 1e-5;  // or Adam blows up the rounding of gradients near zero
      plan.model.tied = recompute;
      expect_as_alone(plan);
    }
  }
}

TEST(Ranks, KeepRatesAndFreezing) {
  for (const std::vector<const char*>& frozen :
       {std::vector{"backbone"}, {"k_proj", "embed_tokens", "layers.0.mlp"}, {"backbone", "pathway"}}) {
    SCOPED_TRACE(frozen.back());
    RunPlan plan = small_plan("delta+resformer-learnable");
    plan.settings.optimizer.epsilon = 1e-5;
    plan.settings.rates = {.pathway_peak = 0.03,
                           .scales = {RateScale::parse("layers.1=2")},
                           .frozen = std::vector<TensorPattern>(frozen.begin(), frozen.end())};
    expect_as_alone(plan);
  }
}

TEST(Ranks, TrainAsOneProcessDoesInBfloat16) {
  RunPlan plan = small_plan("delta+resformer-plus");
  plan.placement.dtype = at::kBFloat16;
  plan.settings.optimizer.epsilon = 1e-3;
  plan.settings.micro_batch = 1;
  expect_as_alone(plan, 2e-2);
}

TEST(Ranks, AddUpAFrequentTokensGradientInFloat32) {
  RunPlan plan = small_plan("baseline");
  plan.placement.dtype = at::kBFloat16;
  plan.model.tied = false;
  const at::Tensor rows = rows_for(0).new_ones({1000, 1});
  const auto gradient_in = [&](Model model) {
    model.initialize(0);
    model.loss(model.hidden(rows), rows, 1).backward();
    return model.weights()[kEmbeddingTensor].grad().to(at::kFloat).norm().item<double>();
  };
  EXPECT_NEAR(gradient_in(working_model(plan.model, plan.placement)) / gradient_in({plan.model, plan.placement}), 1,
              0.05);
}

TEST(Ranks, SendAllMatricesDuringTheLastBackwardPass) {
  for (const bool recompute : {false, true}) {
    RunPlan plan = small_plan("delta+resformer-plus");
    plan.settings.micro_batch = 1;
    plan.settings.recompute = recompute;
    on_ranks(2, [&](ThreadRank& ranks) {
      Trainer trainer = starting_trainer(plan, ranks);
      take_step(trainer);
      const auto buckets = std::ssize(plan_buckets(trainer.model().weights().parameters(), 2));
      EXPECT_GT(buckets, 4);
      EXPECT_EQ(ranks.sent_in_backward, buckets - 1);
      EXPECT_EQ(ranks.sent_after_backward, 1);
    });
  }
}

TEST(Ranks, HoldOnlyTheirPartsOfTheMasters) {
  RunPlan plan = small_plan("baseline");
  plan.placement.dtype = at::kBFloat16;
  on_ranks(4, [&](Ranks& ranks) {
    const Trainer trainer = starting_trainer(plan, ranks);
    for (const auto& [spec, part] : trainer.masters().parts()) {
      if (spec.role != TensorRole::matrix) continue;
      EXPECT_EQ(trainer.model().weights()[spec.name].scalar_type(), at::kBFloat16) << spec.name;
      EXPECT_EQ(part.storage().nbytes(), spec.elements() / 4 * sizeof(float)) << spec.name;
    }
  });
}

std::string checkpoint_bytes(const Path& run) {
  const Path folder = latest_checkpoint(run).value().folder;
  return read_file(folder / "model/model.safetensors", 1'000'000) +
         read_file(folder / "optimizer.safetensors", 1'000'000);
}

TEST(Ranks, CheckpointsPassThroughAnyNumberUnchanged) {
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const Scratch scratch;
    RunPlan plan = small_plan("delta+resformer-learnable");
    plan.placement.dtype = dtype;
    plan.settings.rates.frozen = {TensorPattern("k_proj")};
    Trainer alone = make_trainer(plan);
    train_until(alone, 2);
    save_checkpoint(scratch / "1", alone, plan, 0);
    for (const int64_t count : {2, 3}) {
      const Checkpoint stored = latest_checkpoint(scratch / concat(count - 1)).value();
      on_ranks(count, [&](Ranks& ranks) {
        // The other ranks are on machines without the folder.
        const Trainer trainer = Checkpoint{ranks.is_first() ? stored.folder : Path(), 2}.restore(plan, ranks);
        save_checkpoint(scratch / (ranks.is_first() ? concat(count) : "elsewhere"), trainer, plan, 0);
      });
      EXPECT_TRUE(checkpoint_bytes(scratch / concat(count)) == checkpoint_bytes(scratch / "1"));
    }
    EXPECT_FALSE(std::filesystem::exists(scratch / "elsewhere"));
  }
}

TEST(Ranks, AllSkipAStepThatOneFindsNotFinite) {
  const RunPlan plan = small_plan("baseline");
  const Trainer start = make_trainer(plan);
  on_ranks(2, [&](Ranks& ranks) {
    Trainer trainer = starting_trainer(plan, ranks);
    const Weights& weights = trainer.model().weights();
    if (!ranks.is_first()) weights["model.norm.weight"].detach().fill_(std::numeric_limits<float>::infinity());
    EXPECT_THAT([&] { take_step(trainer); }, fails_with("diverged at step 1"));
    EXPECT_TRUE(weights[kEmbeddingTensor].equal(start.model().weights()[kEmbeddingTensor]));
  });
}

}  // namespace
}  // namespace depthroute
