#include "train/optimizer.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>
#include <limits>
#include <map>
#include <string>

#include "base/error.h"
#include "checkpoint/mapped_tensor.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/safetensors_header.h"
#include "train/diverged.h"
#include "distributed/sharding.h"

namespace depthroute {
namespace {

at::Tensor squares_of(std::vector<at::Tensor> gradients, const at::Tensor& like) {
  const at::Tensor none = like.new_zeros({1});
  for (at::Tensor& gradient : gradients) {
    if (!gradient.defined() || gradient.numel() == 0) gradient = none;
  }
  return ops::squared_norms(gradients);
}

}  // namespace

Optimizer::Optimizer(const std::vector<Parameter>& masters, const TrainSettings& settings, const Placement& placement,
                     Ranks& ranks)
    : settings_(settings.optimizer), ranks_(&ranks) {
  for (size_t index = 0; index < masters.size(); ++index) {
    const Parameter& master = masters[index];
    if (settings.rates.is_frozen(master.spec)) continue;
    Schedule schedule = settings.schedule;
    schedule.peak = settings.rates.peak_for(master.spec, schedule.peak);
    slots_.push_back({index, master, schedule, at::zeros_like(master.value), at::zeros_like(master.value)});
  }
  if (placement.dtype == at::kHalf) loss_scale_.emplace(placement.device);
  if (!placement.device.is_cpu() || ranks.count() > 1 || loss_scale_) {
    updates_ = at::zeros({}, at::TensorOptions(placement.device).dtype(at::kFloat));
  }
}

StepMeasures Optimizer::step(const std::vector<at::Tensor>& gradients, const at::Tensor& loss, bool wants_squares) {
  const at::NoGradGuard no_gradients;
  return decides_on_device() ? step_on_device(gradients, loss, wants_squares)
                             : step_on_host(gradients, loss, wants_squares);
}

std::vector<ops::AdamWSlot> Optimizer::updates_for(const std::vector<at::Tensor>& gradients) const {
  std::vector<ops::AdamWSlot> updates;
  for (const auto& [index, master, schedule, first_moment, second_moment] : slots_) {
    if (!gradients[index].defined() || master.value.numel() == 0) continue;
    updates.push_back({.weight = master.value,
                       .gradient = gradients[index],
                       .first_moment = first_moment,
                       .second_moment = second_moment,
                       .learning_rate = schedule.rate_at(steps_done_ + 1),
                       .weight_decay = master.spec.role == TensorRole::matrix ? settings_.weight_decay : 0});
  }
  return updates;
}

ops::AdamWStep Optimizer::next_step() const {
  return {.step = steps_done_ + 1,
          .beta1 = settings_.beta1,
          .beta2 = settings_.beta2,
          .epsilon = settings_.epsilon,
          .clip = settings_.clip};
}

StepMeasures Optimizer::step_on_host(const std::vector<at::Tensor>& gradients, const at::Tensor& loss,
                                     bool wants_squares) {
  StepMeasures measures = {.loss = loss,
                           .gradient_norm = loss.new_zeros({}),
                           .loss_scale = loss.new_ones({}),
                           .squares = wants_squares ? squares_of(gradients, loss) : loss.new_empty({0})};
  if (!std::isfinite(loss.item<double>())) return measures;
  const std::vector<ops::AdamWSlot> updates = updates_for(gradients);
  if (!updates.empty()) measures.gradient_norm = ops::adamw(updates, next_step());
  if (std::isfinite(measures.gradient_norm.item<double>())) ++steps_done_;
  return measures;
}

StepMeasures Optimizer::step_on_device(const std::vector<at::Tensor>& gradients, const at::Tensor& loss,
                                       bool wants_squares) {
  const at::Tensor sums = at::cat({loss.view(1), squares_of(gradients, loss)});
  ranks_->sum(sums);
  const at::Tensor scale = loss_scale_ ? loss_scale_->value() : loss.new_ones({});
  const at::Tensor squares = sums.slice(0, 1).div(scale.mul(scale));
  const at::Tensor norm = squares.sum().sqrt();
  // NaN is not less than anything.
  const at::Tensor is_finite = norm.add(sums[0]).lt(std::numeric_limits<double>::infinity());
  const at::Tensor skip = is_finite.eq(0).to(at::kFloat);
  updates_.add_(is_finite);
  ops::adamw_on_device(updates_for(gradients), next_step(),
                       {.step = updates_, .norm = norm, .loss_scale = scale, .skip = skip});
  if (loss_scale_) loss_scale_->update(skip);
  ++steps_done_;
  return {sums[0], norm, scale, wants_squares ? squares : squares.narrow(0, 0, 0)};
}

std::vector<Parameter> Optimizer::moments() const {
  std::vector<Parameter> all;
  for (const Slot& slot : slots_) {
    const TensorSpec& spec = slot.master.spec;
    all.push_back({{spec.name + ".first_moment", spec.shape, spec.role}, slot.first_moment});
    all.push_back({{spec.name + ".second_moment", spec.shape, spec.role}, slot.second_moment});
  }
  return all;
}

// A tensor at a time, since no rank has room for them all.
void Optimizer::save_moments(const Path& file) const {
  const std::vector<Parameter> all = moments();
  std::optional<AtomicFile> out;
  if (ranks_->is_first()) {
    std::vector<TensorEntry> entries;
    for (const auto& [spec, part] : all) {
      const size_t begin = entries.empty() ? 0 : entries.back().end;
      entries.push_back({spec.name, at::kFloat, spec.shape, begin, begin + (spec.elements() * sizeof(float))});
    }
    out.emplace(file).write(format_safetensors_header(entries));
  }
  for (const auto& [spec, part] : all) {
    const at::Tensor whole = gather_whole(spec, part, *ranks_);
    if (!out) continue;
    if (!whole.sum().isfinite().item<bool>()) throw Diverged(steps_done_, "the optimizer's state");
    const at::Tensor on_host = whole.cpu();
    out->write({static_cast<const char*>(on_host.const_data_ptr()), on_host.nbytes()});
  }
  if (out) out->commit();
}

void Optimizer::load_moments(const Path& file) {
  const auto stored = ranks_->is_first() ? map_safetensors(file) : std::map<std::string, at::Tensor>();
  const TensorSource source = [&](const Parameter& target) {
    const auto found = stored.find(target.spec.name);
    require(found != stored.end() && found->second.sizes() == target.value.sizes(), file, ": ", target.spec.name,
            " is missing or has the wrong shape");
    copy_stored(target.value, found->second);
  };
  for (const auto& [spec, part] : moments()) {
    part.copy_(own_part(receive_whole(spec, source, part.device(), *ranks_), *ranks_));
  }
}

Json Optimizer::state() const {
  if (!loss_scale_) return Json::object();
  Json state = loss_scale_->state();
  state["updates"] = updates_.item<int64_t>();
  return state;
}

void Optimizer::restore(int64_t steps_done, const JsonFields& state) {
  steps_done_ = steps_done;
  if (loss_scale_) loss_scale_->restore(state);
  if (decides_on_device()) updates_.fill_(loss_scale_ ? state.get<int64_t>("updates") : steps_done);
}

}  // namespace depthroute
