#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "model/weights.h"
#include "train/settings.h"

namespace depthroute {

// One of the tensors that an optimizer keeps for a weight.
struct OptimizerState {
  std::string name;  // in a checkpoint
  size_t index;      // of the weight
  at::Tensor value;  // this rank's shard, if it has one
};

// Their elements, over all ranks.
int64_t count_optimizer_state(const ModelConfig& model, const TrainSettings& settings);

// AdamW or Muon on a rank's master weights. What changes from step to step lies on the device, at a fixed address.
class Optimizer {
 public:
  // Frozen weights get no state.
  Optimizer(const std::vector<Parameter>& masters, const TrainSettings& settings, const Placement& placement);

  // Sets the learning rates to those of a step, counted from 1.
  void follow_schedule(int64_t step);
  // Applies each gradient that is defined, over `gradient_divisor`, unless `skip` is 1. Both are float32 scalars.
  void update(const std::vector<at::Tensor>& gradients, const at::Tensor& gradient_divisor, const at::Tensor& skip);

  std::vector<OptimizerState> state() const;
  // A float32 scalar: the steps that were not skipped.
  const at::Tensor& updates() const { return updates_; }

 private:
  struct Slot {
    size_t index;  // among the masters
    Parameter master;
    double peak_learning_rate;
    at::Tensor first_moment;
    at::Tensor second_moment;  // Muon has none
  };

  OptimizerSettings settings_;
  at::ScalarType dtype_;
  Schedule schedule_;  // with a peak of 1
  std::vector<Slot> slots_;
  at::Tensor share_of_peak_;
  at::Tensor updates_;
};

}  // namespace depthroute
