#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

struct SwiGlu {
  int64_t tokens;
  int64_t width;  // of the output
  Rows input;
  Rows output;

  Cost cost() const { return {"swiglu", 0, 3 * tokens * width * bytes_in(input)}; }
  template <Isa>
  void run() const;
};

struct SwiGluBackward {
  int64_t tokens;
  int64_t width;
  Rows input;
  Rows output_gradient;
  Rows input_gradient;

  Cost cost() const { return {"swiglu backward", 0, 5 * tokens * width * bytes_in(input)}; }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
