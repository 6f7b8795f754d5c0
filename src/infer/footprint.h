#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>

#include "model/config.h"

namespace depthroute {

// What a model takes, apart from activations. Computed without allocating it.
struct Footprint {
  int64_t parameters = 0;
  int64_t pathway_parameters = 0;
  int64_t weight_bytes = 0;
  int64_t training_state_bytes = 0;  // float32 weights, gradients and AdamW's two moments
  int64_t kv_bytes_per_token = 0;
};

Footprint footprint(const ModelConfig& config, c10::ScalarType dtype);

}  // namespace depthroute
