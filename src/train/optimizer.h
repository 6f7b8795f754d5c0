#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "model/weights.h"
#include "ops/adamw/adamw.h"
#include "train/loss_scale.h"
#include "distributed/ranks.h"
#include "train/settings.h"

namespace depthroute {

// What a step measured, over all ranks, in float32 on the device.
struct StepMeasures {
  at::Tensor loss;
  at::Tensor gradient_norm;  // before clipping
  at::Tensor loss_scale;     // 1 if there is none
  at::Tensor squares;        // of each tensor's gradient norm; empty unless asked for
};

// AdamW with clipping, on the schedule. Only the backbone's matrices take weight decay.
class Optimizer {
 public:
  // `masters` are this rank's parts of the weights. Frozen ones get no state here.
  Optimizer(const std::vector<Parameter>& masters, const TrainSettings& settings, const Placement& placement,
            Ranks& ranks);

  int64_t steps_done() const { return steps_done_; }
  // Whether a step's decisions are left to the device, so that the host need not wait for it. Only a lone rank on the
  // CPU, without a loss scale, makes them itself.
  bool decides_on_device() const { return updates_.defined(); }
  // The factor that the gradients must carry: a scalar in float16 training, and otherwise undefined.
  at::Tensor loss_scale() const { return loss_scale_ ? loss_scale_->value() : at::Tensor(); }

  // Applies a gradient to each master that has one, given this rank's share of the loss. If the loss or the gradient
  // is not finite, no weight or moment changes.
  StepMeasures step(const std::vector<at::Tensor>& gradients, const at::Tensor& loss, bool wants_squares);

  // All ranks call these, and only the first touches the file, which holds whole tensors.
  void save_moments(const Path& file) const;
  void load_moments(const Path& file);
  // The rest of its state.
  Json state() const;
  void restore(int64_t steps_done, const JsonFields& state);

 private:
  struct Slot {
    size_t index;  // among the masters
    Parameter master;
    Schedule schedule;
    at::Tensor first_moment;
    at::Tensor second_moment;
  };

  std::vector<ops::AdamWSlot> updates_for(const std::vector<at::Tensor>& gradients) const;
  ops::AdamWStep next_step() const;
  StepMeasures step_on_host(const std::vector<at::Tensor>& gradients, const at::Tensor& loss, bool wants_squares);
  StepMeasures step_on_device(const std::vector<at::Tensor>& gradients, const at::Tensor& loss, bool wants_squares);
  // Under their names in the file, with the shapes of the whole tensors.
  std::vector<Parameter> moments() const;

  OptimizerSettings settings_;
  Ranks* ranks_;
  std::vector<Slot> slots_;
  int64_t steps_done_ = 0;
  at::Tensor updates_;  // the steps that were not skipped, where only the device knows them
  std::optional<LossScale> loss_scale_;
};

}  // namespace depthroute
