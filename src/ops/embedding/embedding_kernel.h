#pragma once

#include "ops/cpu/launch.h"

namespace depthroute::ops::cpu {

// Adds each token's piece to the row of `sums` that its id names, in the tokens' order. All rows are contiguous.
struct AddToRows {
  int64_t tokens;
  int64_t width;
  const int64_t* ids;
  const float* pieces;
  float* sums;
  int64_t height;
  bool accumulate;  // or else the sums start at zero

  Cost cost() const { return {"embedding backward", 0, 4 * width * (3 * tokens + (accumulate ? 0 : height))}; }
  template <Isa>
  void run() const;
};

}  // namespace depthroute::ops::cpu
