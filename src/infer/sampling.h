#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"
#include "text/tokenizer.h"

namespace depthroute {

// Applied in this order, as transformers does.
struct SamplingSettings {
  double temperature = 1;  // 0 takes the likeliest token
  int64_t top_k = 0;       // keeps the k likeliest tokens; 0 keeps all
  double top_p = 1;        // keeps the fewest likeliest tokens whose probabilities reach p
};

// A logit of -infinity rules its token out, and the lower id wins a tie. Fails on a NaN, or if no token is left.
Token sample(std::span<const float> logits, const SamplingSettings& settings, Random& random);

}  // namespace depthroute
