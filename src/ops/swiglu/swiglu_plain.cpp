#include <ATen/ops/silu.h>

#include "ops/swiglu/swiglu.h"

namespace depthroute::ops {

at::Tensor swiglu_plain(const at::Tensor& gate_and_up) {
  const std::vector<at::Tensor> halves = gate_and_up.chunk(2, -1);
  return at::silu(halves[0]).mul(halves[1]);
}

}  // namespace depthroute::ops
