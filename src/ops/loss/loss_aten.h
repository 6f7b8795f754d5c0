#pragma once

// The loss through ATen's matmuls, for GPUs.

#include "ops/weight.h"

namespace depthroute::ops {

at::Tensor cross_entropy_aten(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets, double scale);
at::Tensor log_probabilities_aten(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets);

}  // namespace depthroute::ops
