#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

struct Gelu {
  int64_t tokens;
  int64_t width;
  Rows input;
  const float* bias;
  Rows output;

  Cost cost() const { return {"gelu", 0, 2 * tokens * width * bytes_in(input)}; }
  template <Isa>
  void run() const;
};

struct GeluBackward {
  int64_t tokens;
  int64_t width;
  Rows input;
  const float* bias;
  Rows output_gradient;
  Rows input_gradient;  // may be the input
  float* bias_gradient;

  Cost cost() const { return {"gelu backward", 0, 3 * tokens * width * bytes_in(input)}; }
  template <Isa>
  void run() const;
};

// Writes the function, or if there is an output's gradient, the input's.
struct ExactGelu {
  int64_t tokens;
  int64_t width;
  Rows input;
  Rows output_gradient;
  Rows result;

  Cost cost() const { return {"exact gelu, both ways", 0, tokens * width * bytes_in(input, output_gradient, result)}; }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
