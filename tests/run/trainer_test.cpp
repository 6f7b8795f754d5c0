#include "train/trainer.h"

#include <fstream>
#include <limits>

#include "model/presets.h"
#include "run/checkpoints.h"
#include "run/metrics.h"
#include "run/work_folder.h"
#include "support/scratch.h"
#include "support/small_training.h"
#include "train/memory.h"

namespace depthroute {
namespace {

using namespace testing;

void expect_same_steps(Trainer& reference, Trainer& other) {
  for (int64_t step = 0; step < 3; ++step) {
    const StepResult expected = reference.step(rows_for(step));
    const StepResult result = other.step(rows_for(step));
    EXPECT_NEAR(result.loss, expected.loss, 1e-5);
    EXPECT_NEAR(result.gradient_norm, expected.gradient_norm, 1e-4 * expected.gradient_norm);
  }
}

TEST(Trainer, AccumulationEqualsOneBatch) {
  RunPlan plan = small_plan("delta+resformer-learnable");
  Trainer whole = make_trainer(plan);
  plan.settings.micro_batch = 2;
  Trainer pieces = make_trainer(plan);
  expect_same_steps(whole, pieces);
}

TEST(Trainer, MeasuringByLayerChangesNoBit) {
  const RunPlan plan = small_plan("delta:gate=true+resformer-plus");
  Trainer plain = make_trainer(plan);
  train_until(plain, 3);
  Trainer measured = make_trainer(plan);
  for (int64_t step = 0; step < 3; ++step) {
    EXPECT_TRUE(measured.step(rows_for(step), /*by_layer=*/true).gradient_parts.has_value());
    EXPECT_EQ(measured.model().mixing().size(), 3);
  }
  EXPECT_EQ(largest_difference(plain, measured), 0);
}

TEST(Trainer, RecomputingChangesOnlyRounding) {
  RunPlan plan = small_plan("delta-block+svformer");
  Trainer keeping = make_trainer(plan);
  plan.settings.recompute = true;
  Trainer recomputing = make_trainer(plan);
  expect_same_steps(keeping, recomputing);
}

TEST(Trainer, OnlyTheBackbonesMatricesDecay) {
  RunPlan plan = small_plan("delta+resformer-learnable");
  Trainer decayed = make_trainer(plan);
  plan.settings.optimizer.weight_decay = 0;
  Trainer undecayed = make_trainer(plan);
  train_until(decayed, 1);
  train_until(undecayed, 1);
  for (const auto& [spec, value] : decayed.model().weights().parameters()) {
    EXPECT_EQ(value.equal(undecayed.model().weights()[spec.name]),
              spec.role == TensorRole::pathway || spec.shape.size() < 2)
        << spec.name;
    EXPECT_FALSE(value.grad().defined()) << spec.name;
  }
}

// AdamW's first step moves each element by its rate.
TEST(Trainer, EachTensorMovesAtItsOwnRate) {
  RunPlan plan = small_plan("resformer-learnable");
  plan.settings.schedule.warmup = 0;
  plan.settings.optimizer = {.epsilon = 1e-20, .weight_decay = 0};
  plan.settings.rates.pathway_peak = 0.1;
  plan.settings.rates.scales = {RateScale::parse("layers.1=2"), RateScale::parse("v_proj=3")};
  const Model start = starting_model(plan);
  Trainer trainer = make_trainer(plan);
  train_until(trainer, 1);
  const auto moved = [&](int64_t layer, std::string_view suffix) {
    const std::string name = layer_tensor(layer, suffix);
    return trainer.model().weights()[name].sub(start.weights()[name]).abs().max().item<double>();
  };
  EXPECT_NEAR(moved(0, "self_attn.q_proj.weight"), 0.01, 1e-6);
  EXPECT_NEAR(moved(1, "self_attn.q_proj.weight"), 0.02, 1e-6);
  EXPECT_NEAR(moved(0, "self_attn.v_proj.weight"), 0.03, 1e-6);
  EXPECT_NEAR(moved(1, "self_attn.v_proj.weight"), 0.06, 1e-6);
  EXPECT_NEAR(moved(1, "self_attn.value_mix"), 0.2, 1e-6);
}

Model after_backward(const RunPlan& plan) {
  Model model = starting_model(plan);
  const Trainer freezes(model, plan.settings);
  const at::Tensor rows = rows_for(0);
  model.loss(model.hidden(rows, {.recompute = plan.settings.recompute}), rows.flip(1), 1).backward();
  return model;
}

TEST(Trainer, FreezingLeavesTheOtherGradientsAsTheyWere) {
  const std::vector<std::vector<const char*>> choices = {
      {"backbone"}, {"pathway"}, {"k_proj", "gate_proj"}, {"embed_tokens", "layers.0-1", "pathway"}};
  for (const char* variant : {"delta:null=true+resformer-learnable", "attnres:blocks=2+svformer", "denseformer"}) {
    RunPlan plan = small_plan(variant);
    plan.model.layers = 4;
    const Model whole = after_backward(plan);
    for (const std::vector<const char*>& patterns : choices) {
      plan.settings.rates.frozen = std::vector<TensorPattern>(patterns.begin(), patterns.end());
      for (const bool recompute : {false, true}) {
        SCOPED_TRACE(concat(variant, " without ", patterns[0], recompute ? ", recomputed" : ""));
        plan.settings.recompute = recompute;
        const Model part = after_backward(plan);
        for (const auto& [spec, value] : part.weights().parameters()) {
          const at::Tensor& expected = whole.weights()[spec.name].grad();
          ASSERT_EQ(value.grad().defined(), expected.defined() && !plan.settings.rates.is_frozen(spec)) << spec.name;
          EXPECT_TRUE(!value.grad().defined() || value.grad().allclose(expected, 1e-3, 1e-4)) << spec.name;
        }
      }
    }
  }
}

TEST(Trainer, ANonFiniteStepChangesNothingAndIsNeverSaved) {
  const Scratch run;
  const RunPlan plan = small_plan("baseline");
  Trainer trainer = make_trainer(plan);
  train_until(trainer, 2);
  const at::Tensor& embedding = trainer.model().weights()["model.embed_tokens.weight"];
  const at::Tensor before = embedding.detach().clone();
  trainer.model().weights()["model.norm.weight"].detach().fill_(std::numeric_limits<float>::infinity());

  EXPECT_THAT([&] { trainer.step(rows_for(2)); }, fails_with("diverged at step 3"));
  EXPECT_EQ(trainer.optimizer().updates().item<int>(), 2);
  EXPECT_TRUE(embedding.equal(before));
  EXPECT_THROW(save_checkpoint(run.path(), trainer, plan, 0), Diverged);
  EXPECT_FALSE(latest_checkpoint(run.path()));
}

TEST(Checkpoints, AMomentThatIsNotFiniteIsNeverSaved) {
  const Scratch run;
  const RunPlan plan = small_plan("baseline");
  Trainer trainer = make_trainer(plan);
  train_until(trainer, 1);
  save_checkpoint(run.path(), trainer, plan, 0);
  const Checkpoint stored = latest_checkpoint(run.path()).value();
  std::string moments = read_file(stored.folder / "optimizer.safetensors", 1'000'000);
  write_file_atomically(stored.folder / "optimizer.safetensors", moments.replace(moments.size() - 4, 4, 4, '\xFF'));
  EXPECT_THAT([&] { save_checkpoint(run / "next", stored.restore(plan), plan, 0); },
              fails_with("step 1: the optimizer's state"));
  EXPECT_FALSE(latest_checkpoint(run / "next"));
}

TEST(Checkpoints, ResumeToTheSameBits) {
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const Scratch run;
    RunPlan plan = small_plan("delta+svformer");
    plan.placement.dtype = dtype;
    Trainer unbroken = make_trainer(plan);
    train_until(unbroken, 3);
    save_checkpoint(run.path(), unbroken, plan, 0);
    Trainer resumed = latest_checkpoint(run.path()).value().restore(plan);
    train_until(unbroken, 6);
    train_until(resumed, 6);
    EXPECT_EQ(largest_difference(unbroken, resumed), 0);
  }
}

TEST(Checkpoints, KeepTheLastTwoAndDropHalfWrittenOnes) {
  const Scratch run;
  const RunPlan plan = small_plan("baseline");
  Trainer trainer = make_trainer(plan);
  run.write("checkpoints/.step-000009.partial/state.json", "{");
  for (int64_t step = 1; step <= 4; ++step) {
    train_until(trainer, step);
    save_checkpoint(run.path(), trainer, plan, step * 100);
  }
  EXPECT_THAT(list_folder(run / "checkpoints"),
              ::testing::ElementsAre(run / "checkpoints/step-000003", run / "checkpoints/step-000004"));
  EXPECT_EQ(std::filesystem::read_symlink(run / "model"), "checkpoints/step-000004/model");
  EXPECT_EQ(latest_checkpoint(run.path()).value().peak_memory_bytes(), 400);
}

TEST(Metrics, ResumingDropsLaterAndTornRows) {
  const Scratch run;
  const Path file = run / "metrics.jsonl";
  {
    MetricsLog log(run.path(), 0);
    log.add_step(1, {.loss = 3, .seconds = 1}, 100);
    log.add_step(2, {.loss = 2, .seconds = 2}, 100);
    log.add_validation(2, {{.tokens = 50, .loss = 2.5, .bits_per_byte = {}}, {}});
  }
  const std::string whole = read_file(file, 10'000);
  for (const char* leftover : {"{\"step\": 3, \"lo", "{\"step\": 3}\n{\"step\": 4}\n{"}) {
    std::ofstream(file, std::ios::app) << leftover;
    const MetricsLog log(run.path(), 2);
    EXPECT_EQ(read_file(file, 10'000), whole);
  }
  const MetricsSummary summary = summarize_metrics(file, 2);
  EXPECT_EQ(summary.loss, 2);
  EXPECT_EQ(summary.held_out_loss, 2.5);
  EXPECT_EQ(summary.tokens_per_second, 75);
  EXPECT_EQ(summarize_metrics(file, 3).steps, 2);
}

TEST(Metrics, LayersAreRecordedEverLessOften) {
  for (const int64_t step : {1, 10, 990, 1000, 1100, 10'000, 11'000}) EXPECT_TRUE(MetricsLog::records_layers_at(step));
  for (const int64_t step : {2, 1010, 10'100}) EXPECT_FALSE(MetricsLog::records_layers_at(step));
}

TEST(WorkFolder, AdmitsOneWriter) {
  const Scratch scratch;
  const Path path = scratch / "run";
  WorkFolder late(path, "run");
  {
    WorkFolder first(path, "run");
    EXPECT_FALSE(std::filesystem::exists(path));
    first.write_manifest({{"answer", 42}});
    EXPECT_THAT([&] { WorkFolder(path, "run"); }, fails_with("in use"));
  }
  EXPECT_THAT([&] { late.write_manifest({{"answer", 0}}); }, fails_with("in use"));
  EXPECT_EQ(WorkFolder(path, "run").stored_manifest().value()["answer"], 42);
  EXPECT_THAT([&] { WorkFolder(path, "study"); }, fails_with("something other than a depthroute study"));
}

TEST(WorkFolder, TellsItsOwnFromOthers) {
  const Scratch scratch;
  scratch.write("cut-short/.run.lock", "");
  scratch.write("foreign/run.json", R"({"format": "another tool's"})");
  scratch.write("newer/run.json", R"({"format": "depthroute-run", "format_version": 2})");
  EXPECT_FALSE(WorkFolder(scratch / "cut-short", "run").stored_manifest());
  EXPECT_THAT([&] { WorkFolder(scratch / "foreign", "run"); }, fails_with("something other"));
  EXPECT_THAT([&] { WorkFolder(scratch / "newer", "run"); }, fails_with("format_version 2"));
}

TEST(Memory, SplitsOnlyLargeBatchesAndEvenly) {
  EXPECT_EQ(default_micro_batch(find_preset("small").model, 8, 256), 8);
  EXPECT_EQ(default_micro_batch(find_preset("small").model, 40, 256), 20);
  EXPECT_EQ(default_micro_batch(find_preset("delta-8b").model, 64, 2048), 1);
  EXPECT_EQ(default_micro_batch(find_preset("delta-1044m").model, 32, 1024, 80'000'000'000), 4);
}

}  // namespace
}  // namespace depthroute
