#include "ops/autograd.h"
#include "ops/cuda/ops.h"
#include "ops/norm/norm_cuda_call.h"

namespace depthroute::ops::cuda {

NormCall::NormCall(const char* name, const at::Tensor& like, const at::Tensor& stream, const at::Tensor& update,
                   const Norm& norm, bool save)
    : normed(empty_beside(like, like.sizes(), norm.dtype)),
      new_stream(update.defined() ? buffer_like(stream) : at::Tensor()),
      saved(cpu::checked_norm(normed, stream, update, norm)),
      call(name, normed) {
  if (save) {
    saved.unit = buffer_like(normed);
    saved.inverse_rms = empty_beside(normed, {normed.numel() / normed.size(-1)}, at::kFloat);
  }
  kernel = {.stream = call.read_floats(stream),
            .update = call.read(update),
            .gain = call.read_floats(norm.gain),
            .bias = call.read_floats(norm.bias),
            .eps = static_cast<float>(norm.eps),
            .centered = norm.centered,
            .new_stream = call.write_floats(new_stream),
            .normed = call.write(normed),
            .unit = call.write(saved.unit),
            .inverse_rms = call.scalars(saved.inverse_rms)};
}

NormGradients norm_backward(const cpu::SavedNorm& saved, const at::Tensor& new_stream_gradient,
                            const at::Tensor& normed_gradient, const at::Tensor& mix, const at::Tensor& mix_dots) {
  const at::Tensor& unit = saved.unit;
  const int64_t width = unit.size(-1);
  NormGradients result;
  if (saved.has_stream) result.stream = empty_beside(unit, unit.sizes(), at::kFloat);
  if (saved.has_update) result.update = buffer_like(unit);
  Call call(mix.defined() ? "readout backward: norm" : "norm backward", unit);
  call.read(mix);
  const int64_t heads = mix.defined() ? mix_dots.size(1) : 1;
  call.align_to(width / heads);
  const at::Tensor sums = call.launch(AddNormBackward{.normed_gradient = call.read(normed_gradient),
                                                      .new_stream_gradient = call.read_floats(new_stream_gradient),
                                                      .unit = call.read(unit),
                                                      .inverse_rms = call.scalars(saved.inverse_rms),
                                                      .gain = call.read_floats(saved.gain),
                                                      .centered = saved.centered,
                                                      .stream_gradient = call.write_floats(result.stream),
                                                      .update_gradient = call.write(result.update),
                                                      .mix = call.write(mix),
                                                      .mix_dots = call.scalars(mix_dots),
                                                      .heads = static_cast<int>(heads)},
                                      {.sums = saved.has_bias ? 2 * width : width});
  result.gain = sums.narrow(0, 0, width);
  if (saved.has_bias) result.bias = sums.narrow(0, width, width);
  return result;
}

StreamStep add_norm(const at::Tensor& stream, const at::Tensor& update, const Norm& norm) {
  const Tensors inputs = {stream, update, norm.gain, norm.bias};
  NormCall forward("norm", stream, stream, update, norm, needs_gradient(inputs));
  forward.call.launch(forward.kernel, {.keeps_row = true});
  record("add_norm", inputs, {forward.new_stream, forward.normed}, [saved = forward.saved](const Tensors& gradients) {
    const NormGradients result = norm_backward(saved, gradients[0], gradients[1]);
    return Tensors{result.stream, result.update, result.gain, result.bias};
  });
  return {update.defined() ? forward.new_stream : stream, forward.normed};
}

}  // namespace depthroute::ops::cuda
