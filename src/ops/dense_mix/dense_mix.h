#pragma once

#include <vector>

#include "ops/autograd.h"
#include "ops/norm/norm.h"

namespace depthroute::ops {

// Sums of the same float32 states [..., width], with weights that differ from token to token. There are one or four
// ways, and each has a norm:
//
//   result[way] = norm[way](Σ_j weights[..., way · states + j] · states[j])
//
// A way whose norm has no gain is left as the float32 sum. The weights are float32.
//
// The fused op replaces each state with an alias, which the next call should be given. Their gradients then come back
// through every call in turn, and each adds to them in place.
Tensors dense_mix(Tensors& states, const at::Tensor& weights, const std::vector<Norm>& norms);
Tensors dense_mix_plain(const Tensors& states, const at::Tensor& weights, const std::vector<Norm>& norms);

}  // namespace depthroute::ops
