#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "model/model.h"
#include "ops/device.h"
#include "train/diverged.h"
#include "train/gradient_norms.h"
#include "train/masters.h"
#include "train/optimizer.h"
#include "distributed/ranks.h"
#include "train/settings.h"

namespace depthroute {

struct StepResult {
  double loss = 0;           // nats per token, before the update
  double gradient_norm = 0;  // before clipping
  double learning_rate = 0;
  double seconds = 0;
  std::optional<double> loss_scale = {};
  std::optional<GradientNorms> gradient_parts = {};

  // The gradient overflowed float16, so the step changed nothing but the loss scale.
  bool was_skipped() const { return !std::isfinite(gradient_norm); }
};

// A step that the device may still be working on.
struct PendingStep {
  int64_t step;
  DeviceStopwatch stopwatch;
  at::Tensor measures;  // StepMeasures end to end, on their way to the host
};

// A trainable model with its optimizer, on one rank. It knows no files.
class Trainer {
 public:
  // Alone.
  Trainer(Model model, const TrainSettings& settings);
  // One of several ranks, which all start from the first one's `weights`.
  Trainer(const ModelConfig& config, const Placement& placement, const TrainSettings& settings, Ranks& ranks,
          const TensorSource& weights);

  // One optimizer step on this rank's rows of the batch: int64 [rows, length + 1], on any device. It waits for no
  // device. `by_layer` asks for the gradient's parts, which may cost one more pass over it.
  PendingStep begin_step(const at::Tensor& rows, bool by_layer = false);
  // Waits for that step, though later ones may have begun. If it throws Diverged, the step changed no weight.
  StepResult finish_step(const PendingStep& pending) const;
  StepResult step(const at::Tensor& rows, bool by_layer = false) { return finish_step(begin_step(rows, by_layer)); }

  int64_t steps_done() const { return optimizer_.steps_done(); }
  const Model& model() const { return model_; }
  const Masters& masters() const { return masters_; }
  const Optimizer& optimizer() const { return optimizer_; }
  Optimizer& optimizer() { return optimizer_; }
  Ranks& ranks() const { return *ranks_; }

 private:
  Trainer(Model model, const TrainSettings& settings, Ranks& ranks);

  // Returns this rank's share of the loss.
  at::Tensor run_passes(const at::Tensor& rows);

  Model model_;
  TrainSettings settings_;
  Ranks* ranks_;
  Masters masters_;
  Optimizer optimizer_;
};

}  // namespace depthroute
