#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

struct SwiGlu {
  int64_t tokens;
  int64_t width;  // of the output
  Rows input;
  Rows output;

  template <Isa>
  void run() const;
};

struct SwiGluBackward {
  int64_t tokens;
  int64_t width;
  Rows input;
  Rows output_gradient;
  Rows input_gradient;

  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
