#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace depthroute::ops {

// All float32 and contiguous.
struct AdamWSlot {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor first_moment;
  at::Tensor second_moment;
  double peak_learning_rate = 0;
  double weight_decay = 0;
};

// What changes from step to step is a float32 scalar on the weights' device, so that the host never waits for the
// device, and a captured step can be replayed.
struct AdamWStep {
  double beta1;
  double beta2;
  double epsilon;
  at::Tensor number;            // counted from 1
  at::Tensor schedule;          // multiplies each slot's peak learning rate
  at::Tensor gradient_divisor;  // undoes a loss scale, and clips
  at::Tensor skip;              // 1 to change nothing, else 0
};

// Updates weights and moments in place, as torch.optim.AdamW does. It may overwrite the gradients.
void adamw(const std::vector<AdamWSlot>& slots, const AdamWStep& step);
void adamw_plain(const std::vector<AdamWSlot>& slots, const AdamWStep& step);

// Each tensor's sum of squares, on `device`. They are float32 and contiguous, and an undefined one counts as zero.
at::Tensor squared_norms(const std::vector<at::Tensor>& tensors, at::Device device);

}  // namespace depthroute::ops
