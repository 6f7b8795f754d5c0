#include "ops/swiglu/swiglu.h"

#include <ATen/ops/silu.h>
#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/cuda/ops.h"
#include "ops/swiglu/swiglu_kernel.h"

namespace depthroute::ops {

at::Tensor swiglu_plain(const at::Tensor& gate_and_up) {
  const std::vector<at::Tensor> halves = gate_and_up.chunk(2, -1);
  return at::silu(halves[0]).mul(halves[1]);
}

at::Tensor swiglu(const at::Tensor& gate_and_up) {
  require(gate_and_up.size(-1) % 2 == 0, "swiglu: the input ", gate_and_up.sizes(), " has an odd width");
  if (cuda::has_kernels_for(gate_and_up)) return cuda::swiglu(gate_and_up);
  if (!cpu::has_kernels_for(gate_and_up)) return swiglu_plain(gate_and_up);
  const at::Tensor input = gate_and_up.contiguous();
  at::DimVector shape(input.sizes());
  const int64_t width = shape.back() /= 2;
  at::Tensor output = cpu::empty(shape, input.scalar_type());
  cpu::launch(cpu::SwiGlu{cpu::row_count(input), width, cpu::rows_of(input), cpu::rows_of(output)});

  if (!at::GradMode::is_enabled()) return output;
  record("swiglu", {gate_and_up}, {output}, [input = input, width](const Tensors& gradients) {
    const at::Tensor gradient = gradients[0].contiguous();
    const at::Tensor result = cpu::reuse_or_empty(input);
    cpu::launch(cpu::SwiGluBackward{cpu::row_count(input), width, cpu::rows_of(input), cpu::rows_of(gradient),
                                    cpu::rows_of(result)});
    return Tensors{result};
  });
  return output;
}

}  // namespace depthroute::ops
