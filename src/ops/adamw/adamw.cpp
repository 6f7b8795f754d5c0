#include "ops/adamw/adamw.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <map>

#include "ops/adamw/adamw_kernel.h"
#include "ops/cpu/tensors.h"
#include "ops/cuda/choice.h"
#include "ops/expect.h"

namespace depthroute::ops {
namespace {

// Elements in one task.
constexpr int64_t kAdamWChunk = 1 << 15;

void require_dense_floats(const at::Tensor& tensor, at::IntArrayRef shape) {
  expect_on(at::kCPU, "adamw", "a tensor", tensor, shape, at::kFloat);
  require(tensor.is_contiguous(), "adamw: a tensor ", tensor.sizes(), " is not contiguous");
}

void adamw_cpu(const std::vector<AdamWSlot>& slots, const AdamWStep& step) {
  if (step.skip.item<float>() != 0) return;
  const auto number = step.number.item<double>();
  const auto schedule = step.schedule.item<double>();
  const double first_correction = 1 - std::pow(step.beta1, number);
  std::vector<cpu::AdamWChunk> chunks;
  int64_t elements = 0;
  for (const AdamWSlot& slot : slots) {
    for (const at::Tensor* tensor : {&slot.weight, &slot.gradient, &slot.first_moment, &slot.second_moment}) {
      require_dense_floats(*tensor, slot.weight.sizes());
    }
    const double learning_rate = slot.peak_learning_rate * schedule;
    for (int64_t start = 0; start < slot.weight.numel(); start += kAdamWChunk) {
      chunks.push_back({.weight = cpu::floats_of(slot.weight) + start,
                        .gradient = cpu::floats_of(slot.gradient) + start,
                        .first_moment = cpu::floats_of(slot.first_moment) + start,
                        .second_moment = cpu::floats_of(slot.second_moment) + start,
                        .size = std::min(kAdamWChunk, slot.weight.numel() - start),
                        .kept_share = static_cast<float>(1 - learning_rate * slot.weight_decay),
                        .step_size = static_cast<float>(learning_rate / first_correction)});
    }
    elements += slot.weight.numel();
  }
  cpu::launch(cpu::AdamW{.chunks = chunks.data(),
                         .chunk_count = std::ssize(chunks),
                         .elements = elements,
                         .gradient_scale = 1 / step.gradient_divisor.item<float>(),
                         .first_rate = static_cast<float>(1 - step.beta1),
                         .second_rate = static_cast<float>(1 - step.beta2),
                         .second_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, number))),
                         .epsilon = static_cast<float>(step.epsilon)});
}

void adamw_aten(const std::vector<AdamWSlot>& slots, const AdamWStep& step) {
  struct Group {
    std::vector<at::Tensor> weights, gradients, first_moments, second_moments;
  };
  // A call takes one learning rate and one decay.
  std::map<std::pair<double, double>, Group> groups;
  for (const AdamWSlot& slot : slots) {
    Group& group = groups[{slot.peak_learning_rate, slot.weight_decay}];
    group.weights.push_back(slot.weight);
    group.gradients.push_back(slot.gradient);
    group.first_moments.push_back(slot.first_moment);
    group.second_moments.push_back(slot.second_moment);
  }
  for (const auto& [rates, group] : groups) {
    const std::vector<at::Tensor> numbers(group.weights.size(), step.number);
    at::_fused_adamw_(group.weights, group.gradients, group.first_moments, group.second_moments, {}, numbers,
                      step.schedule.mul(rates.first), step.beta1, step.beta2, rates.second, step.epsilon,
                      /*amsgrad=*/false, /*maximize=*/false, step.gradient_divisor, step.skip);
  }
}

at::Tensor squared_norms_cpu(const std::vector<at::Tensor>& tensors) {
  std::vector<cpu::Floats> chunks;
  std::vector<size_t> owners;
  int64_t elements = 0;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const at::Tensor& tensor = tensors[index];
    if (!tensor.defined()) continue;
    require_dense_floats(tensor, tensor.sizes());
    for (int64_t start = 0; start < tensor.numel(); start += kAdamWChunk) {
      chunks.push_back({cpu::floats_of(tensor) + start, std::min(kAdamWChunk, tensor.numel() - start)});
      owners.push_back(index);
    }
    elements += tensor.numel();
  }
  std::vector<float> squares(chunks.size());
  cpu::launch(cpu::SumsOfSquares{chunks.data(), std::ssize(chunks), elements, squares.data()});
  const at::Tensor sums = at::zeros({std::ssize(tensors)}, at::kDouble);
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) sums.data_ptr<double>()[owners[chunk]] += squares[chunk];
  return sums.to(at::kFloat);
}

}  // namespace

void adamw_plain(const std::vector<AdamWSlot>& slots, const AdamWStep& step) {
  const auto correction = [&](double beta) { return step.number.mul(std::log(beta)).expm1().neg(); };
  // Selecting on the device, instead of branching here, spares a wait for it.
  const at::Tensor proceed = step.skip.eq(0);
  for (const AdamWSlot& slot : slots) {
    const at::Tensor learning_rate = step.schedule.mul(slot.peak_learning_rate);
    const at::Tensor gradient = slot.gradient.div(step.gradient_divisor);
    const at::Tensor first = slot.first_moment.lerp(gradient, 1 - step.beta1);
    const at::Tensor second = slot.second_moment.lerp(gradient.square(), 1 - step.beta2);
    const at::Tensor direction =
        first.div(correction(step.beta1)).div(second.div(correction(step.beta2)).sqrt().add(step.epsilon));
    const at::Tensor weight = slot.weight.sub(direction.add(slot.weight, slot.weight_decay).mul(learning_rate));
    slot.first_moment.copy_(first.where(proceed, slot.first_moment));
    slot.second_moment.copy_(second.where(proceed, slot.second_moment));
    slot.weight.copy_(weight.where(proceed, slot.weight));
  }
}

void adamw(const std::vector<AdamWSlot>& slots, const AdamWStep& step) {
  if (cuda::prefers_aten(step.number)) return adamw_aten(slots, step);
  cpu::has_kernels_for(step.number) ? adamw_cpu(slots, step) : adamw_plain(slots, step);
}

at::Tensor squared_norms(const std::vector<at::Tensor>& tensors, at::Device device) {
  const at::Tensor zero = at::zeros({1}, at::TensorOptions(device).dtype(at::kFloat));
  if (!cuda::prefers_aten(zero) && cpu::has_kernels_for(zero)) return squared_norms_cpu(tensors);
  std::vector<at::Tensor> present = tensors;
  for (at::Tensor& tensor : present) {
    if (!tensor.defined() || tensor.numel() == 0) tensor = zero;
  }
  const at::Tensor norms = at::stack(at::_foreach_norm(present));
  return norms.mul(norms);
}

}  // namespace depthroute::ops
