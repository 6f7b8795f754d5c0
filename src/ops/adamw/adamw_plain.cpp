#include <ATen/core/grad_mode.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "ops/adamw/adamw.h"

namespace depthroute::ops {

at::Tensor adamw_plain(const std::vector<AdamWSlot>& slots, const AdamWStep& step) {
  const at::NoGradGuard no_gradients;
  std::vector<at::Tensor> norms;
  norms.reserve(slots.size());
  for (const AdamWSlot& slot : slots) norms.push_back(slot.gradient.square().sum());
  at::Tensor norm = at::stack(norms).sum().sqrt();
  // Selecting on the device, instead of branching here, spares a wait for it.
  const at::Tensor finite = norm.isfinite();
  const double first_correction = 1 - std::pow(step.beta1, step.step);
  const double second_correction = 1 - std::pow(step.beta2, step.step);
  for (const AdamWSlot& slot : slots) {
    at::Tensor gradient = slot.gradient;
    if (step.clip > 0) gradient = gradient.mul(norm.add(kClipEpsilon).reciprocal().mul(step.clip).clamp_max(1));
    const at::Tensor first = slot.first_moment.lerp(gradient, 1 - step.beta1);
    const at::Tensor second = slot.second_moment.lerp(gradient.square(), 1 - step.beta2);
    const at::Tensor weight = slot.weight.mul(1 - slot.learning_rate * slot.weight_decay)
                                  .addcdiv(first, second.div(second_correction).sqrt().add(step.epsilon),
                                           -slot.learning_rate / first_correction);
    slot.first_moment.copy_(first.where(finite, slot.first_moment));
    slot.second_moment.copy_(second.where(finite, slot.second_moment));
    slot.weight.copy_(weight.where(finite, slot.weight));
  }
  return norm;
}

}  // namespace depthroute::ops
