#pragma once

#include <ATen/core/Tensor.h>

#include "model/config.h"
#include "ops/heads/heads.h"

namespace depthroute {

// The angle per position of each pair of a head's elements: float64 [head width / 2], on the CPU.
at::Tensor rope_frequencies(const RopeConfig& rope, int64_t head_width);

// `positions` is int64 [rows or 1, length].
ops::Rotation rope_rotation(const RopeConfig& rope, const at::Tensor& frequencies, const at::Tensor& positions);

}  // namespace depthroute
