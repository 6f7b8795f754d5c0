#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace depthroute::ops {

// Added to the norm when clipping, as in torch.nn.utils.clip_grad_norm_.
constexpr double kClipEpsilon = 1e-6;

// All float32 and contiguous.
struct AdamWSlot {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor first_moment;
  at::Tensor second_moment;
  double learning_rate = 0;
  double weight_decay = 0;
};

struct AdamWStep {
  int64_t step = 1;  // counted from 1
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  double clip = 0;  // the largest gradient norm; 0 for no limit
};

// Clips the gradients by their joint norm and updates weights and moments in place, as torch.optim.AdamW does.
// Returns the norm before clipping. If that is not finite, nothing is changed.
at::Tensor adamw(const std::vector<AdamWSlot>& slots, const AdamWStep& step);
at::Tensor adamw_plain(const std::vector<AdamWSlot>& slots, const AdamWStep& step);

}  // namespace depthroute::ops
