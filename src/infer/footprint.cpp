#include "infer/footprint.h"

#include "model/tensor_table.h"

namespace depthroute {

Footprint footprint(const ModelConfig& config, c10::ScalarType dtype) {
  constexpr int64_t kFloatBytes = sizeof(float);
  const auto element_bytes = static_cast<int64_t>(c10::elementSize(dtype));
  Footprint total;
  for (const TensorSpec& spec : tensor_table(config)) {
    total.parameters += spec.elements();
    if (spec.role == TensorRole::pathway) total.pathway_parameters += spec.elements();
    total.weight_bytes += spec.elements() * (spec.precision == Precision::compute ? element_bytes : kFloatBytes);
  }
  total.training_state_bytes = 4 * kFloatBytes * total.parameters;
  total.kv_bytes_per_token = cached_elements_per_token(config) * element_bytes;
  return total;
}

}  // namespace depthroute
