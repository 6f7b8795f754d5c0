#pragma once

#include <ATen/ops/empty.h>

#include <algorithm>
#include <span>
#include <string>

#include "base/random.h"
#include "run/plan.h"

namespace depthroute::testing {

inline RunPlan small_plan(const std::string& variant) {
  RunPlan plan;
  plan.model.layers = 2;
  plan.model.width = 16;
  plan.model.heads = 2;
  plan.model.kv_heads = 1;
  plan.model.head_width = 8;
  plan.model.ffn = 24;
  plan.model.vocab = 37;
  plan.model.variant = Variant::parse(variant);
  plan.placement.trainable = true;
  plan.settings.schedule = {.steps = 10, .warmup = 2, .peak = 1e-2};
  plan.settings.batch = plan.settings.micro_batch = 5;
  plan.settings.length = 9;
  return plan;
}

inline Trainer make_trainer(const RunPlan& plan) { return {starting_model(plan), plan.settings}; }

inline at::Tensor rows_for(int64_t step) {
  at::Tensor rows = at::empty({5, 10}, at::kLong);
  Random random(step);
  for (int64_t& token : std::span(rows.data_ptr<int64_t>(), 50)) token = random.below(37);
  return rows;
}

// On this rank's rows of the next batch.
inline StepResult take_step(Trainer& trainer, bool by_layer = false) {
  const Ranks& ranks = trainer.ranks();
  return trainer.step(rows_for(trainer.steps_done()).tensor_split(ranks.count())[ranks.rank()], by_layer);
}

inline void train_until(Trainer& trainer, int64_t step) {
  while (trainer.steps_done() < step) take_step(trainer);
}

inline double largest_difference(const Trainer& first, const Trainer& second) {
  double largest = 0;
  for (const Parameter& parameter : first.model().weights().parameters()) {
    const at::Tensor& other = second.model().weights()[parameter.spec.name];
    largest = std::max(largest, parameter.value.sub(other).abs().max().item<double>());
  }
  return largest;
}

}  // namespace depthroute::testing
