#pragma once

#include <cstdint>

#include "base/json.h"
#include "model/config.h"

namespace depthroute {

// config.json holds RoPE's settings in `rope_parameters` (transformers 5), or in `rope_theta` and `rope_scaling` (4).

RopeConfig read_rope(const JsonFields& config, int64_t max_positions);
// Writes both layouts.
void write_rope(const RopeConfig& rope, Json& config);

}  // namespace depthroute
