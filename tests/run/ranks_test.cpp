#include <limits>

#include "run/checkpoints.h"
#include "support/scratch.h"
#include "support/small_training.h"
#include "support/thread_ranks.h"

namespace depthroute {
namespace {

using namespace testing;

// Three ranks have two, two and one of the five rows. Each tensor is judged by how far the steps moved it.
void expect_as_alone(const RunPlan& plan, double tolerance = 1e-4) {
  const Model start = starting_model(plan);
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
    for (size_t index = 0; index < trainer.shards().masters().size(); ++index) {
      const auto& [spec, own] = trainer.shards().masters()[index];
      const at::Tensor master = trainer.shards().gather_whole(index, own);
      const at::Tensor wanted = alone.model().weights()[spec.name].detach();
      const auto moved = wanted.sub(start.weights()[spec.name]).norm().item<double>();
      // A query with a lone source is moved by rounding alone.
      EXPECT_LE(master.sub(wanted).norm().item<double>(), 10 * tolerance * moved + 1e-5) << spec.name;
      const at::Tensor& read = trainer.model().weights()[spec.name];
      EXPECT_TRUE(read.equal(master.to(read.scalar_type()))) << spec.name;
    }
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
  for (const ops::Kernels kernels : {ops::Kernels::plain, ops::Kernels::fused}) {
    ops::set_kernels(kernels);
    expect_as_alone(plan, 5e-3);
  }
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
  const Weights narrow(tensor_table(plan.model), {.dtype = at::kBFloat16});
  EXPECT_NEAR(gradient_in({plan.model, plan.placement, &narrow}) / gradient_in({plan.model, plan.placement}), 1, 0.05);
}

TEST(Ranks, SendAllMatricesDuringTheLastBackwardPass) {
  for (const bool recompute : {false, true}) {
    RunPlan plan = small_plan("delta+resformer-plus");
    plan.settings.micro_batch = 1;
    plan.settings.recompute = recompute;
    on_ranks(2, [&](ThreadRank& ranks) {
      Trainer trainer = starting_trainer(plan, ranks);
      take_step(trainer);
      const std::vector<Bucket> buckets = plan_buckets(tensor_table(plan.model), [](const auto&) { return false; }, 2);
      EXPECT_GT(ranks.sent_in_backward, 4);
      EXPECT_EQ(ranks.sent_in_backward, std::ranges::count(buckets, Bucket::Sent::during_backward, &Bucket::sent));
      EXPECT_EQ(ranks.sent_after_backward, 1);
    });
  }
}

TEST(Ranks, HoldOnlyTheirOwnMasters) {
  RunPlan plan = small_plan("baseline");
  plan.placement.dtype = at::kBFloat16;
  on_ranks(4, [&](Ranks& ranks) {
    const Trainer trainer = starting_trainer(plan, ranks);
    size_t bytes = 0;
    for (const auto& [spec, own] : trainer.shards().masters()) {
      if (spec.precision != Precision::compute) continue;
      EXPECT_EQ(trainer.model().weights()[spec.name].scalar_type(), at::kBFloat16) << spec.name;
      bytes += own.defined() ? own.storage().nbytes() : 0;
    }
    EXPECT_LT(bytes, count_parameters(plan.model) * sizeof(float) / 3);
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
