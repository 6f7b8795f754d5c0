#include "ops/linear/linear.h"

#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/gemm/gemm.h"

namespace depthroute::ops {

at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, std::optional<at::ScalarType> result) {
  if (!cpu::has_kernels_for(input) || !cpu::has_kernels_for(weight)) return linear_plain(input, weight, result);
  cpu::expect("linear", "the weight", weight, {weight.size(0), input.size(-1)}, weight.scalar_type());
  const at::Tensor rows = input.tensor_data().contiguous().view({-1, input.size(-1)});
  const at::Tensor matrix = weight.tensor_data().contiguous();
  std::vector<int64_t> shape = input.sizes().vec();
  shape.back() = matrix.size(0);
  at::Tensor output = cpu::empty_as(rows, shape, result.value_or(input.scalar_type()));
  cpu::multiply(rows, matrix.t(), output.view({-1, matrix.size(0)}));

  record("linear", {input, weight}, {output},
         [rows, matrix, input_shape = input.sizes().vec(), to_input = input.requires_grad(),
          to_weight = weight.requires_grad()](const Tensors& gradients) {
           const at::Tensor gradient = gradients[0].to(rows.scalar_type()).contiguous().view({-1, matrix.size(0)});
           Tensors results(2);
           if (to_weight) {
             results[1] = matrix.new_empty(matrix.sizes());
             cpu::multiply(gradient.t(), rows, results[1]);
           }
           // Last, so that the next op finds it in the cache.
           if (to_input) {
             results[0] = rows.new_empty(input_shape);
             cpu::multiply(gradient, matrix, results[0].view(rows.sizes()));
           }
           return results;
         });
  return output;
}

}  // namespace depthroute::ops
