#include "ops/dense_mix/dense_mix_cuda.h"

#include "ops/cuda/call.h"
#include "ops/cuda/ops.h"
#include "ops/dense_mix/dense_mix_record.h"

namespace depthroute::ops::cuda {
namespace {

Tensors dense_mix_backward(const at::Tensor& weights, const Tensors& gradients,
                           const std::vector<StateGradient>& states) {
  const at::Tensor weight_gradients = buffer_like(weights);
  Call call("dense mix backward", states[0].values);
  std::vector<MixedState> entries;
  entries.reserve(states.size());
  for (const auto& [values, later, total] : states) {
    entries.push_back({call.read_floats(values), call.read_floats(later), call.write_floats(total)});
  }
  DenseMixBackward kernel = {.states = call.table(entries),
                             .weights = call.scalars(weights),
                             .ways = static_cast<int>(gradients.size()),
                             .gradients = {},
                             .weight_gradients = call.scalars(weight_gradients)};
  for (int way = 0; way < kernel.ways; ++way) kernel.gradients[way] = call.read_floats(gradients[way]);
  call.launch(kernel);
  return {weight_gradients};
}

}  // namespace

Tensors dense_mix(Tensors& states, const at::Tensor& weights, int64_t ways) {
  Call call("dense mix", states[0]);
  std::vector<ReadState> entries;
  for (const at::Tensor& state : states) entries.push_back({call.read_floats(state)});
  DenseMix kernel = {call.table(entries), call.scalars(weights), static_cast<int>(ways), {}};
  Tensors sums;
  for (int way = 0; way < ways; ++way) kernel.sums[way] = call.write_floats(sums.emplace_back(buffer_like(states[0])));
  call.launch(kernel);
  record_dense_mix(states, {weights}, sums, std::bind_front(dense_mix_backward, weights));
  return sums;
}

}  // namespace depthroute::ops::cuda
