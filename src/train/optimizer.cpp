#include "train/optimizer.h"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "ops/adamw/adamw.h"
#include "ops/muon/muon.h"

namespace depthroute {

Optimizer::Optimizer(const std::vector<Parameter>& masters, const TrainSettings& settings, const Placement& placement)
    : settings_(settings.optimizer),
      dtype_(placement.dtype),
      schedule_(settings.schedule),
      share_of_peak_(at::zeros({}, at::TensorOptions(placement.device).dtype(at::kFloat))),
      updates_(at::zeros_like(share_of_peak_)) {
  schedule_.peak = 1;
  for (size_t index = 0; index < masters.size(); ++index) {
    const Parameter& master = masters[index];
    if (settings.rates.is_frozen(master.spec)) continue;
    const auto moment = [&] { return master.value.defined() ? at::zeros_like(master.value) : at::Tensor(); };
    slots_.push_back({index, master, settings.rates.peak_for(master.spec, settings.schedule.peak), moment(),
                      settings_.uses_muon_for(master.spec) ? at::Tensor() : moment()});
  }
}

void Optimizer::follow_schedule(int64_t step) { share_of_peak_.fill_(schedule_.rate_at(step)); }

void Optimizer::update(const std::vector<at::Tensor>& gradients, const at::Tensor& gradient_divisor,
                       const at::Tensor& skip) {
  std::vector<ops::AdamWSlot> updated;
  std::vector<ops::MuonSlot> matrices;
  for (const Slot& slot : slots_) {
    if (!gradients[slot.index].defined()) continue;
    const double decay = slot.master.spec.decays ? settings_.weight_decay : 0;
    if (settings_.uses_muon_for(slot.master.spec)) {
      matrices.push_back({slot.master.value, gradients[slot.index], slot.first_moment, slot.peak_learning_rate, decay});
      continue;
    }
    updated.push_back({.weight = slot.master.value,
                       .gradient = gradients[slot.index],
                       .first_moment = slot.first_moment,
                       .second_moment = slot.second_moment,
                       .peak_learning_rate = slot.peak_learning_rate,
                       .weight_decay = decay});
  }
  updates_.add_(skip.eq(0));
  ops::adamw(updated, {.beta1 = settings_.beta1,
                       .beta2 = settings_.beta2,
                       .epsilon = settings_.epsilon,
                       .number = updates_,
                       .schedule = share_of_peak_,
                       .gradient_divisor = gradient_divisor,
                       .skip = skip});
  if (!matrices.empty()) ops::muon(matrices, {dtype_, share_of_peak_, gradient_divisor, skip});
}

int64_t count_optimizer_state(const ModelConfig& model, const TrainSettings& settings) {
  int64_t count = 0;
  for (const TensorSpec& spec : tensor_table(model)) {
    if (!settings.rates.is_frozen(spec)) count += (settings.optimizer.uses_muon_for(spec) ? 1 : 2) * spec.elements();
  }
  return count;
}

std::vector<OptimizerState> Optimizer::state() const {
  std::vector<OptimizerState> all;
  for (const Slot& slot : slots_) {
    all.push_back({slot.master.spec.name + ".first_moment", slot.index, slot.first_moment});
    if (settings_.uses_muon_for(slot.master.spec)) continue;
    all.push_back({slot.master.spec.name + ".second_moment", slot.index, slot.second_moment});
  }
  return all;
}

}  // namespace depthroute
