#include "ops/cpu/tensors.h"
#include "ops/norm/norm_call.h"
#include "ops/streams/stream_reads.h"
#include "ops/streams/streams_kernel.h"

namespace depthroute::ops::cpu {
namespace {

WriteRows write_rows(const StreamWrite& write) {
  if (!write.coefficients.defined()) return {};
  return {
      {floats_of(write.coefficients) + write.first, write.coefficients.size(1)}, write.mixes, rows_of(write.update)};
}

StreamRows stream_rows(const StreamShape& shape, const StreamState& state, const at::Tensor& result = {}) {
  StreamRows rows = {shape.tokens, shape.count, shape.width, shape.eps, rows_of(state.stored), {}, rows_of(result)};
  for (size_t i = 0; i < state.pending.size(); ++i) rows.pending[i] = write_rows(state.pending[i]);
  return rows;
}

at::Tensor streams_buffer(const StreamShape& shape) {
  return empty({shape.tokens, shape.count * shape.width}, at::kFloat);
}

StreamGradientRows gradient_rows(const StreamShape& shape, StreamBackward& step) {
  if (!step.streams_gradient.defined()) step.streams_gradient = streams_buffer(shape);
  return {write_rows(step.write), rows_of(step.streams_gradient), write_rows(step.earlier),
          rows_of(step.update_gradient)};
}

}  // namespace

StreamRead read_streams(const StreamCall& call, const HyperConnection& weights, const Norm& norm) {
  const StreamShape& shape = call.shape;
  const int64_t logits = weights.base.numel();
  const NormCall normalized(shape.sizes, {}, {}, norm, call.needs_gradient);
  const at::Tensor state = call.stores ? streams_buffer(shape) : at::Tensor();
  const at::Tensor coefficients = empty({shape.tokens, logits}, at::kFloat);
  const Tensors held = {dense(weights.fn),
                        dense(weights.base),
                        dense(weights.scale),
                        buffer_like(coefficients),
                        empty({shape.tokens}, at::kFloat),
                        coefficients};
  const HyperRead kernel = {.streams = stream_rows(shape, call.state, state),
                            .logits = logits,
                            .fn = rows_of(held[0]),
                            .base = floats_of(held[1]),
                            .scale = floats_of(held[2]),
                            .norm = normalized.kernel,
                            .products = floats_of(held[3]),
                            .inverse_rms = floats_of(held[4]),
                            .coefficients = floats_of(coefficients)};
  launch(kernel);
  const auto backward = [kernel, held, shape, saved = normalized.saved](StreamBackward& step) {
    const int64_t all = shape.count * shape.width;
    const int64_t count = kernel.logits;
    const NormBackwardCall of_norm(saved, {}, step.input_gradient);
    const at::Tensor sums = empty({(count * (all + 2)) + shape.width}, at::kFloat);
    HyperReadBackward of_read = {kernel, gradient_rows(shape, step), of_norm.kernel, floats_of(sums)};
    of_read.forward.streams = stream_rows(shape, step.state);
    launch(of_read);
    return Tensors{alias(sums, {count, all}, {all, 1}), alias(sums, {count}, {1}, count * all),
                   scale_gradient(alias(sums, {count}, {1}, count * (all + 1)), shape.count),
                   alias(sums, {shape.width}, {1}, count * (all + 2)), of_norm.bias_gradient};
  };
  const StreamWrite write = {coefficients, shape.count, logits > 2 * shape.count};
  return {normalized.normed, logits > shape.count ? write : StreamWrite(), state, backward};
}

StreamRead read_streams(const StreamCall& call, const GatedRead& weights) {
  const StreamShape& shape = call.shape;
  const int64_t rank = weights.up.master().size(1);
  const int64_t outputs = weights.down.master().size(0);
  const at::Tensor gain_offset = dense(weights.gain_offset);
  const at::Tensor state = call.stores ? streams_buffer(shape) : at::Tensor();
  const at::Tensor projected = empty({shape.tokens, outputs}, at::kFloat);
  const at::Tensor result = empty(shape.sizes, shape.dtype);
  const GateRead kernel = {.streams = stream_rows(shape, call.state, state),
                           .rank = rank,
                           .outputs = outputs,
                           .gain_offset = floats_of(gain_offset),
                           .down = rows_of(weights.down.master()),
                           .up = rows_of(weights.up.master()),
                           .projected = floats_of(projected),
                           .result = rows_of(result)};
  launch(kernel);
  const auto backward = [kernel, weights, shape, held = Tensors{gain_offset, projected}](StreamBackward& step) {
    const int64_t all = shape.count * shape.width;
    const at::Tensor sums = empty({kernel.outputs + kernel.rank + 1, all}, at::kFloat);
    GateReadBackward of_read = {kernel, gradient_rows(shape, step), rows_of(step.input_gradient), floats_of(sums)};
    of_read.forward.streams = stream_rows(shape, step.state);
    launch(of_read);
    weights.down.add_gradient(alias(sums, {kernel.outputs, all}, {all, 1}));
    weights.up.add_gradient(alias(sums, {all, kernel.rank}, {1, all}, kernel.outputs * all).contiguous());
    return Tensors{alias(sums, {all}, {1}, (kernel.outputs + kernel.rank) * all)};
  };
  return {result, outputs > rank ? StreamWrite{projected, rank} : StreamWrite(), state, backward};
}

}  // namespace depthroute::ops::cpu
