#include "ops/dense_mix/dense_mix.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <optional>

#include "ops/cpu/tensors.h"
#include "ops/cuda/ops.h"
#include "ops/dense_mix/dense_mix_kernel.h"
#include "ops/dense_mix/dense_mix_record.h"
#include "ops/expect.h"
#include "ops/norm/norm_call.h"

namespace depthroute::ops {
namespace {

Tensors with_norms(Tensors sums, const std::vector<Norm>& norms, decltype(add_norm)& normalize) {
  for (size_t way = 0; way < norms.size(); ++way) {
    if (norms[way].gain.defined()) sums[way] = normalize(sums[way], {}, norms[way]).normed;
  }
  return sums;
}

void check_dense_mix(const Tensors& states, const at::Tensor& weights, int64_t ways) {
  require(!states.empty() && (ways == 1 || ways == cpu::kMostWays), "dense_mix: it needs a state, and 1 or 4 ways");
  const at::Device device = states[0].device();
  at::DimVector shape(states[0].sizes());
  for (const at::Tensor& state : states) expect_on(device, "dense_mix", "a state", state, shape, at::kFloat);
  shape.back() = ways * std::ssize(states);
  expect_on(device, "dense_mix", "the weights", weights, shape, at::kFloat);
}

// The gradients of the weights, and then of each way's gain and bias. A way without a norm has saved nothing.
Tensors dense_mix_backward_cpu(const at::Tensor& weights, const std::vector<cpu::SavedNorm>& norms,
                               const Tensors& gradients, const std::vector<StateGradient>& states) {
  std::vector<cpu::StateRows> rows;
  rows.reserve(states.size());
  for (const auto& [values, later, total] : states) {
    rows.push_back({cpu::floats_of(values), cpu::floats_of(later), cpu::floats_of(total)});
  }
  Tensors results = {cpu::buffer_like(weights)};
  cpu::DenseMixBackward kernel = {.tokens = cpu::row_count(weights),
                                  .width = states[0].values.size(-1),
                                  .states = rows.data(),
                                  .state_count = std::ssize(rows),
                                  .weights = cpu::floats_of(weights),
                                  .weight_gradients = cpu::floats_of(results[0]),
                                  .way_count = std::ssize(norms)};
  std::optional<cpu::NormBackwardCall> calls[cpu::kMostWays];
  at::Tensor sum_gradients[cpu::kMostWays];
  for (size_t way = 0; way < norms.size(); ++way) {
    if (norms[way].unit.defined()) {
      const cpu::NormBackwardCall& call = calls[way].emplace(norms[way], at::Tensor(), gradients[way]);
      kernel.norms[way] = call.kernel;
      results.insert(results.end(), {call.gain_gradient, call.bias_gradient});
    } else {
      sum_gradients[way] = cpu::dense(gradients[way]);
      kernel.sum_gradients[way] = cpu::rows_of(sum_gradients[way]);
      results.resize(results.size() + 2);
    }
  }
  cpu::launch(kernel);
  return results;
}

Tensors dense_mix_cpu(Tensors& states, const at::Tensor& weights, const std::vector<Norm>& norms) {
  Tensors others = {weights};
  for (const Norm& norm : norms) others.insert(others.end(), {norm.gain, norm.bias});
  const bool training = needs_gradient(states) || needs_gradient(others);
  const at::IntArrayRef shape = states[0].sizes();
  std::vector<const float*> rows(states.size());
  std::ranges::transform(states, rows.begin(), cpu::floats_of);
  cpu::DenseMix kernel = {.tokens = cpu::row_count(weights),
                          .width = shape.back(),
                          .states = rows.data(),
                          .state_count = std::ssize(rows),
                          .weights = cpu::floats_of(weights),
                          .way_count = std::ssize(norms)};
  std::optional<cpu::NormCall> calls[cpu::kMostWays];
  std::vector<cpu::SavedNorm> saved(norms.size());
  Tensors ways;
  for (size_t way = 0; way < norms.size(); ++way) {
    if (norms[way].gain.defined()) {
      const cpu::NormCall& call = calls[way].emplace(shape, at::Tensor(), at::Tensor(), norms[way], training);
      kernel.norms[way] = call.kernel;
      saved[way] = call.saved;
      ways.push_back(call.normed);
    } else {
      kernel.sums[way] = cpu::rows_of(ways.emplace_back(cpu::empty(shape, at::kFloat)));
    }
  }
  cpu::launch(kernel);
  if (training) record_dense_mix(states, others, ways, std::bind_front(dense_mix_backward_cpu, weights, saved));
  return ways;
}

}  // namespace

Tensors dense_mix_plain(const Tensors& states, const at::Tensor& weights, const std::vector<Norm>& norms) {
  const at::Tensor sums = weights.unflatten(-1, {std::ssize(norms), -1}).matmul(at::stack(states, -2));
  return with_norms(sums.unbind(-2), norms, add_norm_plain);
}

Tensors dense_mix(Tensors& states, const at::Tensor& weights, const std::vector<Norm>& norms) {
  check_dense_mix(states, weights, std::ssize(norms));
  const bool on_gpu = cuda::has_kernels_for(weights);
  const bool has_halves = std::ranges::count(norms, at::kHalf, &Norm::dtype) > 0;
  if (!on_gpu && (!cpu::has_kernels_for(weights) || has_halves)) return dense_mix_plain(states, weights, norms);
  for (at::Tensor& state : states) state = state.contiguous();
  if (on_gpu) return with_norms(cuda::dense_mix(states, weights, std::ssize(norms)), norms, add_norm);
  return dense_mix_cpu(states, weights.contiguous(), norms);
}

}  // namespace depthroute::ops
