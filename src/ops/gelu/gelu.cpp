#include "ops/gelu/gelu.h"

#include <ATen/ops/gelu.h>
#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/expect.h"
#include "ops/gelu/gelu_kernel.h"

namespace depthroute::ops {

at::Tensor gelu_plain(const at::Tensor& input, const at::Tensor& bias) {
  return at::gelu(input.add(bias), "tanh").to(input.scalar_type());
}

at::Tensor gelu(const at::Tensor& input, const at::Tensor& bias) {
  require(bias.defined(), "gelu: the bias is missing");
  if (!cpu::has_kernels_for(input)) return gelu_plain(input, bias);
  const int64_t width = input.size(-1);
  expect_on(at::kCPU, "gelu", "the bias", bias, {width}, at::kFloat);
  const at::Tensor rows = input.contiguous();
  const at::Tensor dense_bias = bias.contiguous();
  at::Tensor output = cpu::buffer_like(rows);
  cpu::launch(
      cpu::Gelu{cpu::row_count(rows), width, cpu::rows_of(rows), cpu::floats_of(dense_bias), cpu::rows_of(output)});

  record("gelu", {input, bias}, {output}, [rows = rows, dense_bias, width](const Tensors& gradients) {
    const at::Tensor gradient = gradients[0].contiguous();
    Tensors results = {cpu::reuse_or_empty(rows), cpu::buffer_like(dense_bias)};
    cpu::launch(cpu::GeluBackward{cpu::row_count(rows), width, cpu::rows_of(rows), cpu::floats_of(dense_bias),
                                  cpu::rows_of(gradient), cpu::rows_of(results[0]), cpu::floats_of(results[1])});
    return results;
  });
  return output;
}

at::Tensor exact_gelu(const at::Tensor& input) {
  if (!cpu::has_kernels_for(input)) return at::gelu(input);
  const auto apply = [rows = input.contiguous()](const at::Tensor& gradient) {
    at::Tensor result = cpu::buffer_like(rows);
    cpu::launch(cpu::ExactGelu{cpu::row_count(rows), rows.size(-1), cpu::rows_of(rows), cpu::rows_of(gradient),
                               cpu::rows_of(result)});
    return result;
  };
  at::Tensor output = apply({});
  record("exact_gelu", {input}, {output},
         [apply](const Tensors& gradients) { return Tensors{apply(gradients[0].contiguous())}; });
  return output;
}

}  // namespace depthroute::ops
