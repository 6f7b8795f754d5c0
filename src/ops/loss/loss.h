#pragma once

#include "ops/weight.h"

namespace depthroute::ops {

// The vocabulary projection of hidden [..., width] by head [vocabulary, width], with its softmax. Targets are int64
// [...], and a negative one counts as zero. The fused forms hold the logits of only a few rows at a time.

// `scale` times the summed negative log-likelihood, as a float32 scalar.
at::Tensor cross_entropy(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets, double scale);

// Each target's log-probability in float32. Only the twin has gradients.
at::Tensor log_probabilities(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets);
at::Tensor log_probabilities_plain(const at::Tensor& hidden, const at::Tensor& head, const at::Tensor& targets);

}  // namespace depthroute::ops
