#include "ops/bias/bias.h"

#include "ops/autograd.h"
#include "ops/bias/bias_kernel.h"
#include "ops/cpu/tensors.h"
#include "ops/expect.h"

namespace depthroute::ops {

at::Tensor add_bias_plain(const at::Tensor& input, const at::Tensor& bias) {
  return bias.defined() ? input.add(bias).to(input.scalar_type()) : input;
}

at::Tensor cpu::bias_gradient(const at::Tensor& gradient) {
  const at::Tensor rows = gradient.contiguous();
  at::Tensor sums = empty({rows.size(-1)}, at::kFloat);
  launch(SumRows{row_count(rows), rows.size(-1), rows_of(rows), floats_of(sums)});
  return sums;
}

at::Tensor add_bias(at::Tensor input, const at::Tensor& bias) {
  if (!bias.defined()) return input;
  if (!cpu::has_kernels_for(input)) return add_bias_plain(input, bias);
  expect_on(at::kCPU, "add_bias", "the bias", bias, {input.size(-1)}, at::kFloat);
  input = input.contiguous();
  const at::Tensor dense_bias = bias.contiguous();
  // An alias, since the input keeps its own place in the graph.
  at::Tensor output = cpu::reuse_or_empty(input);
  output = cpu::alias(output, output.sizes(), output.strides());
  cpu::launch(cpu::AddBias{cpu::row_count(input), input.size(-1), cpu::rows_of(input), cpu::floats_of(dense_bias),
                           cpu::rows_of(output)});
  record("add_bias", {input, bias}, {output},
         [](const Tensors& gradients) { return Tensors{gradients[0], cpu::bias_gradient(gradients[0])}; });
  return output;
}

}  // namespace depthroute::ops
