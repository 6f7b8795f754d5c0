#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "distributed/sharded_weights.h"
#include "model/model.h"
#include "ops/device.h"
#include "train/loss_scale.h"
#include "train/optimizer.h"
#include "train/settings.h"

namespace depthroute {

class Diverged : public Error {
 public:
  Diverged(int64_t step, std::string_view quantity)
      : Error(concat("training diverged at step ", step, ": ", quantity,
                     " is not finite; try a lower --lr and a new --out")),
        step_(step) {}

  int64_t step() const { return step_; }

 private:
  int64_t step_;
};

// The parts of a gradient's norm: their squares add up to its square. A frozen tensor counts as zero.
struct GradientNorms {
  double embedding = 0;  // with a tied head
  // By layer. The first two have their norms, and the last has the tensors that the variant adds.
  std::vector<double> attention;
  std::vector<double> mlp;
  std::vector<double> pathway;
  double rest = 0;
};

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
  // On their way to the host: the loss, the gradient's norm, the loss scale, and if asked for each tensor's square.
  at::Tensor measures;
};

// A trainable model with its optimizer, on one rank. It knows no files.
class Trainer {
 public:
  // Alone.
  Trainer(Model model, const TrainSettings& settings);
  // One of several ranks, which all start from the first one's `weights`. Its model holds the matrices in the
  // placement's type.
  Trainer(const ModelConfig& config, const Placement& placement, const TrainSettings& settings, Ranks& ranks,
          const TensorSource& weights);

  // One optimizer step on this rank's rows of the batch: int64 [rows, length + 1], on the CPU. It waits for no
  // device. `by_layer` asks for the gradient's parts.
  PendingStep begin_step(const at::Tensor& rows, bool by_layer = false);
  // Waits for that step, though later ones may have begun. If it throws Diverged, the step changed no weight.
  StepResult finish_step(const PendingStep& pending) const;
  StepResult step(const at::Tensor& rows, bool by_layer = false) { return finish_step(begin_step(rows, by_layer)); }

  // Skipped ones too.
  int64_t steps_done() const { return steps_done_; }
  const Model& model() const { return model_; }
  const ShardedWeights& shards() const { return *shards_; }
  const Optimizer& optimizer() const { return optimizer_; }
  Ranks& ranks() const { return *ranks_; }

  // What a checkpoint holds besides tensors and the step.
  Json state() const;
  void restore(int64_t steps_done, const JsonFields& state);

 private:
  Trainer(Model model, const TrainSettings& settings, Ranks& ranks);

  at::Tensor forward_and_backward(const at::Tensor& rows);
  void round_weights() const;

  Model model_;
  TrainSettings settings_;
  Ranks* ranks_;
  std::unique_ptr<ShardedWeights> shards_;  // which its hooks point at, so it must not move
  Optimizer optimizer_;
  std::optional<LossScale> loss_scale_;  // in float16
  int64_t steps_done_ = 0;
};

}  // namespace depthroute
