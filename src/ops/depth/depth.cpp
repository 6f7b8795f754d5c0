#include "ops/depth/depth.h"

#include <ATen/ops/stack.h>
#include "ops/cpu/tensors.h"
#include "ops/cuda/ops.h"
#include "ops/depth/depth_kernel.h"
#include "ops/expect.h"
#include "ops/norm/norm.h"

namespace depthroute::ops {

DepthAttention depth_attention_plain(at::TensorList sources, const at::Tensor& query, double eps) {
  const at::Tensor stack = at::stack(sources, -2).to(at::kFloat);
  const at::Tensor weights = unit_rms(stack, eps).mul(query).sum(-1).softmax(-1);
  return {stack.mul(weights.unsqueeze(-1)).sum(-2).to(sources[0].scalar_type()).contiguous(), weights.contiguous()};
}

DepthAttentionGradients depth_attention_backward_plain(const at::Tensor& gradient, at::TensorList sources,
                                                       const at::Tensor& query, const at::Tensor& weights, double eps) {
  const at::Tensor stack = at::stack(sources, -2).to(at::kFloat);
  const at::Tensor mix_gradient = gradient.to(at::kFloat).unsqueeze(-2);
  const at::Tensor shares = weights.unsqueeze(-1);
  const at::Tensor dots = stack.mul(mix_gradient).sum(-1, true);
  const at::Tensor inverse_rms = stack.square().mean(-1, true).add(eps).rsqrt();
  const at::Tensor keys = stack.mul(inverse_rms);
  const at::Tensor score_gradients = shares.mul(dots.sub(shares.mul(dots).sum(-2, true)));
  const at::Tensor across_keys = query.sub(keys.mul(keys.mul(query).mean(-1, true)));
  const at::Tensor all = shares.mul(mix_gradient).add(score_gradients.mul(inverse_rms).mul(across_keys));

  DepthAttentionGradients gradients = {{}, keys.mul(score_gradients).flatten(0, -2).sum(0)};
  for (const at::Tensor& one : all.unbind(-2)) {
    gradients.sources.push_back(one.to(sources[0].scalar_type()).clone(at::MemoryFormat::Contiguous));
  }
  return gradients;
}

namespace {

std::vector<int64_t> weights_shape(at::TensorList sources) {
  std::vector<int64_t> shape = sources[0].sizes().vec();
  shape.back() = std::ssize(sources);
  return shape;
}

void check_depth_inputs(at::TensorList sources, const at::Tensor& query) {
  require(!sources.empty() && sources[0].dim() > 0, "depth_attention: needs at least one source [..., width]");
  const at::Tensor& first = sources[0];
  for (const at::Tensor& source : sources) {
    require(source.sizes() == first.sizes() && source.dtype() == first.dtype() && source.device() == first.device(),
            "depth_attention: the sources differ: ", first.toString(), first.sizes(), " and ", source.toString(),
            source.sizes());
  }
  require(query.sizes() == at::IntArrayRef(first.size(-1)) && query.scalar_type() == at::kFloat &&
              query.device() == first.device(),
          "depth_attention: the query must be float32 [", first.size(-1), "] on the sources' device, not ",
          query.toString(), query.sizes());
}

// Holds contiguous tensors while a kernel uses their rows.
class DepthCall {
 public:
  DepthCall(at::TensorList sources, const at::Tensor& query) : query_(query.contiguous()) {
    for (const at::Tensor& source : sources) rows_.push_back(cpu::rows_of(sources_.emplace_back(source.contiguous())));
  }

  cpu::DepthSources with(const at::Tensor& weights, double eps) const {
    return {cpu::row_count(sources_[0]), query_.size(0),          rows_.data(),           std::ssize(rows_),
            cpu::floats_of(query_),      static_cast<float>(eps), cpu::floats_of(weights)};
  }

 private:
  at::Tensor query_;
  std::vector<at::Tensor> sources_;
  std::vector<cpu::Rows> rows_;
};

}  // namespace

DepthAttention depth_attention(at::TensorList sources, const at::Tensor& query, double eps) {
  check_depth_inputs(sources, query);
  if (cuda::has_kernels_for(sources[0])) return cuda::depth_attention(sources, query, eps);
  if (!cpu::has_kernels_for(sources[0])) return depth_attention_plain(sources, query, eps);
  DepthAttention result = {cpu::buffer_like(sources[0]), cpu::empty(weights_shape(sources), at::kFloat)};
  cpu::launch(cpu::AttendToDepth{DepthCall(sources, query).with(result.weights, eps), cpu::rows_of(result.mix)});
  return result;
}

DepthAttentionGradients depth_attention_backward(const at::Tensor& gradient, at::TensorList sources,
                                                 const at::Tensor& query, const at::Tensor& weights, double eps) {
  check_depth_inputs(sources, query);
  expect_on(query.device(), "depth_attention", "the gradient", gradient, sources[0].sizes(), sources[0].scalar_type());
  expect_on(query.device(), "depth_attention", "the weights", weights, weights_shape(sources), at::kFloat);
  if (cuda::has_kernels_for(sources[0])) return cuda::depth_attention_backward(gradient, sources, query, weights, eps);
  if (!cpu::has_kernels_for(sources[0])) return depth_attention_backward_plain(gradient, sources, query, weights, eps);
  DepthAttentionGradients result = {{}, cpu::buffer_like(query)};
  std::vector<cpu::Rows> rows;
  for (const at::Tensor& source : sources)
    rows.push_back(cpu::rows_of(result.sources.emplace_back(cpu::buffer_like(source))));
  cpu::launch(cpu::AttendToDepthBackward{DepthCall(sources, query).with(weights.contiguous(), eps),
                                         cpu::rows_of(gradient.contiguous()), rows.data(),
                                         cpu::floats_of(result.query)});
  return result;
}

}  // namespace depthroute::ops
