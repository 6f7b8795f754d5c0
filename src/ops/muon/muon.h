#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace depthroute::ops {

// Three contiguous float32 matrices of one shape.
struct MuonSlot {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor momentum;
  double peak_learning_rate = 0;
  double weight_decay = 0;
};

// The tensors are float32 scalars on the weights' device, as in AdamWStep.
struct MuonStep {
  at::ScalarType dtype;  // of the matrix products
  at::Tensor schedule;
  at::Tensor gradient_divisor;
  at::Tensor skip;
};

// Updates weights and momenta in place, as torch.optim.Muon does with adjust_lr_fn="match_rms_adamw". It may overwrite
// the gradients.
void muon(const std::vector<MuonSlot>& slots, const MuonStep& step);
void muon_plain(const std::vector<MuonSlot>& slots, const MuonStep& step);

}  // namespace depthroute::ops
