#include "ops/dense_mix/dense_mix_record.h"

#include <utility>

#include "ops/cpu/tensors.h"

namespace depthroute::ops {

void record_dense_mix(Tensors& states, const Tensors& others, const Tensors& ways, DenseMixGradients backward) {
  Tensors inputs = states;
  inputs.insert(inputs.end(), others.begin(), others.end());
  if (!needs_gradient(inputs)) return;
  Tensors kept;
  for (at::Tensor& state : states) {
    kept.push_back(state.tensor_data());
    state = state.tensor_data();
  }
  Tensors outputs = states;
  outputs.insert(outputs.end(), ways.begin(), ways.end());
  record("dense_mix", inputs, outputs, [kept, backward = std::move(backward)](const Tensors& gradients) {
    std::vector<StateGradient> sums;
    Tensors results;
    for (size_t index = 0; index < kept.size(); ++index) {
      const at::Tensor& later = gradients[index];
      const bool is_ours =
          later.defined() && later.is_contiguous() && later.use_count() == 1 && later.storage().use_count() == 1;
      results.push_back(is_ours ? later : kept[index].new_empty(kept[index].sizes()));
      sums.push_back({kept[index], cpu::dense(later), results.back()});
    }
    const Tensors rest = backward({gradients.begin() + std::ssize(kept), gradients.end()}, sums);
    results.insert(results.end(), rest.begin(), rest.end());
    return results;
  });
}

}  // namespace depthroute::ops
