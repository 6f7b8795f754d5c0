#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

struct SoftmaxLoss {
  int64_t tokens;
  int64_t vocabulary;
  Rows logits;  // float32, and overwritten
  const int64_t* targets;
  float* log_probabilities;
  float scale;
  Rows gradient;  // of scale · -log p, written if present

  Cost cost() const { return {"softmax loss", 0, tokens * vocabulary * bytes_in(logits, gradient)}; }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
