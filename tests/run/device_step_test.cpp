// The step of a GPU without one: on `meta`, which has no values to read, and in float16 on the CPU.

#include "ops/adamw/adamw.h"
#include "run/checkpoints.h"
#include "support/meta_device.h"
#include "support/scratch.h"
#include "support/small_training.h"
#include "support/thread_ranks.h"

namespace depthroute {
namespace {

using namespace testing;

void drop_arguments(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
}

// LibTorch leaves this op to Python on `meta`. It has no result, and changes no shape.
void allow_fused_adamw_on_meta() {
  static const torch::Library library = [] {
    torch::Library added(torch::Library::IMPL, "aten", c10::DispatchKey::Meta, __FILE__, __LINE__);
    added.impl("_fused_adamw_.tensor_lr", torch::CppFunction::makeFromBoxedFunction<drop_arguments>());
    return added;
  }();
}

RunPlan meta_plan(at::ScalarType dtype) {
  allow_fused_adamw_on_meta();
  RunPlan plan = small_plan("delta+resformer-plus");
  plan.placement = {.device = at::kMeta, .dtype = dtype, .trainable = true};
  plan.settings.micro_batch = 2;
  plan.settings.recompute = dtype == at::kHalf;
  return plan;
}

TEST(DeviceStep, ReadsNothingAndTakesOnlyItsRowsFromTheHost) {
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
    const RunPlan plan = meta_plan(dtype);
    Trainer trainer(Model(plan.model, plan.placement), plan.settings);
    const StrayHostTensors strays;
    for (const bool by_layer : {false, true}) EXPECT_TRUE(trainer.begin_step(rows_for(0), by_layer).measures.is_meta());
    EXPECT_THAT(strays.ops(), ::testing::IsEmpty());
  }
}

TEST(DeviceStep, NeedsNoMoreOfTheHostWithMuonAndMasks) {
  RunPlan plan = meta_plan(at::kBFloat16);
  plan.settings.optimizer.kind = OptimizerKind::muon;
  plan.model.document_end = rows_for(0)[0][1].item<int64_t>();
  Trainer trainer(Model(plan.model, plan.placement), plan.settings);
  const StrayHostTensors strays;
  EXPECT_TRUE(trainer.begin_step(rows_for(0)).measures.is_meta());
  EXPECT_THAT(strays.ops(), ::testing::IsEmpty());
}

TEST(DeviceStep, NeedsNoMoreOfTheHostOnSeveralRanks) {
  const RunPlan plan = meta_plan(at::kHalf);
  complete_meta_device();
  on_ranks(2, [&](ThreadRank& ranks) {
    Trainer trainer(plan.model, plan.placement, plan.settings, ranks, [](const Parameter&) {});
    const StrayHostTensors strays;
    trainer.begin_step(rows_for(0));
    EXPECT_GT(ranks.sent_in_backward, 0);
    EXPECT_THAT(strays.ops(), ::testing::IsEmpty());
  });
}

TEST(DeviceStep, TheCheckCatchesAReadAndAHostTensor) {
  const RunPlan plan = meta_plan(at::kBFloat16);
  Trainer trainer(Model(plan.model, plan.placement), plan.settings);
  const StrayHostTensors strays;
  const PendingStep pending = trainer.begin_step(rows_for(0));
  EXPECT_THROW(trainer.finish_step(pending), c10::Error);

  const Parameter& master = trainer.shards().masters().front();
  const at::Tensor one = master.value.new_ones({});
  const at::Tensor forgotten_on_host = at::empty(master.spec.shape, at::kFloat);
  ops::adamw({{master.value, master.value, forgotten_on_host, master.value}}, {0.9, 0.9, 1, one, one, one, one});
  EXPECT_THAT(strays.ops(), ::testing::Contains("aten::_fused_adamw_"));
}

RunPlan float16_plan() {
  RunPlan plan = small_plan("delta+resformer-learnable");
  plan.placement.dtype = at::kHalf;
  plan.settings.schedule = {.steps = 100, .peak = 1e-2, .decay = Decay::constant};
  plan.settings.optimizer.epsilon = 1e-3;
  return plan;
}

void set_loss_scale(Trainer& trainer, double scale, int64_t steps_at_it) {
  const Json state = {{"loss_scale", scale}, {"steps_at_loss_scale", steps_at_it}, {"updates", 0}};
  trainer.restore(0, JsonFields(state, "a test"));
}

TEST(LossScaling, SkipsAndHalvesUntilNothingOverflowsAndThenTrainsAsFloat32Does) {
  RunPlan plan = float16_plan();
  Trainer trainer = make_trainer(plan);
  plan.placement.dtype = at::kFloat;
  Trainer exact = make_trainer(plan);
  double scale = 0x1p24;
  set_loss_scale(trainer, scale, 0);
  StepResult result = trainer.step(rows_for(0));
  for (; result.was_skipped(); result = trainer.step(rows_for(0))) {
    EXPECT_EQ(result.loss_scale, std::exchange(scale, scale / 2));
    EXPECT_EQ(largest_difference(trainer, exact), 0);
  }
  EXPECT_THAT(scale, ::testing::AllOf(::testing::Lt(0x1p24), ::testing::Gt(100)));
  EXPECT_NEAR(result.gradient_norm, exact.step(rows_for(0)).gradient_norm, 1e-2);
  // Had the skipped steps counted, Adam's bias correction would have halved this first update.
  EXPECT_LT(largest_difference(trainer, exact), 5e-4);
}

TEST(LossScaling, DoublesAfterAStretchWithoutOverflow) {
  Trainer trainer = make_trainer(float16_plan());
  set_loss_scale(trainer, 8, LossScale::kStepsToGrow - 2);
  for (const double scale : {8, 8, 16, 16}) EXPECT_EQ(take_step(trainer).loss_scale, scale);
}

TEST(LossScaling, StaysAtOneAddress) {
  LossScale scale(at::kCPU);
  const at::Tensor captured = scale.value();
  scale.update(captured.new_ones({}));
  EXPECT_EQ(captured.item<double>(), LossScale::kFirst / 2);
}

TEST(LossScaling, GivesUpOnAnOverflowAtTheLeastScale) {
  Trainer trainer = make_trainer(float16_plan());
  set_loss_scale(trainer, 2, 0);
  trainer.model().weights()["model.norm.weight"].register_hook(
      [](const at::Tensor& gradient) { return gradient.div(0); });
  EXPECT_TRUE(take_step(trainer).was_skipped());
  EXPECT_THAT([&] { take_step(trainer); }, fails_with("step 2: the gradient"));
}

TEST(LossScaling, ResumesToTheSameBitsOnTheSameRanks) {
  const RunPlan plan = float16_plan();
  for (const int64_t count : {1, 2}) {
    const Scratch run;
    on_ranks(count, [&](Ranks& ranks) {
      Trainer unbroken = starting_trainer(plan, ranks);
      set_loss_scale(unbroken, 0x1p20, 0);
      train_until(unbroken, 10);
      EXPECT_THAT(unbroken.state().at("updates").get<int>(), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(10)));
      save_checkpoint(run.path(), unbroken, plan, 0);
      Trainer resumed = latest_checkpoint(run.path()).value().restore(plan, ranks);
      train_until(unbroken, 12);
      train_until(resumed, 12);
      EXPECT_EQ(resumed.state(), unbroken.state());
      EXPECT_EQ(largest_difference(unbroken, resumed), 0);
    });
  }
}

}  // namespace
}  // namespace depthroute
