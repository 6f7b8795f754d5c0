// On a GPU the matmuls are ATen's, so each read stores the streams for them. Those that are not kept for the backward
// pass are written again there.

#include "ops/streams/streams_cuda.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "ops/gemm/gemm_aten.h"
#include "ops/norm/norm_cuda_call.h"
#include "ops/streams/sinkhorn_constants.h"
#include "ops/streams/stream_reads.h"

namespace depthroute::ops::cuda {
namespace {

constexpr const char* kStreamMatmuls = "streams: matmuls";

Call call_on_streams(const char* name, const StreamShape& shape, const at::Tensor& like) {
  return {name, like.device(), shape.dtype, shape.tokens, shape.width};
}

Coefficients columns_from(Call& call, const at::Tensor& rows, int64_t first, bool is_present = true) {
  if (!rows.defined() || !is_present) return {};
  // On `meta` there is no address to add to.
  return {call.scalars(rows.view(-1).slice(0, first)), rows.size(1)};
}

int count_of(const StreamShape& shape) { return static_cast<int>(shape.count); }

// It has at most one pending write. `squares`, if defined, gets each stream's sum of squares.
at::Tensor stored_streams(const StreamShape& shape, const StreamState& state, const at::Tensor& squares = {}) {
  const bool is_one_row = state.stored.size(1) == shape.width;
  if (state.pending.empty() && !is_one_row && !squares.defined()) return state.stored;
  const StreamWrite write = state.pending.empty() ? StreamWrite() : state.pending.front();
  at::Tensor streams = empty_beside(state.stored, {shape.tokens, shape.count * shape.width}, at::kFloat);
  Call call = call_on_streams("streams: write", shape, streams);
  MixStreams kernel{};
  kernel.count = count_of(shape);
  kernel.before = call.read_floats(state.stored);
  kernel.before_is_one_row = is_one_row;
  kernel.mix = columns_from(call, write.coefficients, write.first + shape.count, write.mixes);
  kernel.transposes = true;
  kernel.weights = columns_from(call, write.coefficients, write.first);
  kernel.added = call.read(write.update);
  kernel.after = call.write_floats(streams);
  kernel.squares = call.scalars(squares);
  call.launch(kernel);
  return streams;
}

// `count` for each token. They are those of a read if `input_gradient` is defined, and then of the step's write.
at::Tensor coefficient_gradients(const StreamShape& shape, const StreamBackward& step, const at::Tensor& streams,
                                 const at::Tensor& input_gradient, int64_t count) {
  const bool writes = step.write.update.defined();
  const int64_t first = input_gradient.defined() ? shape.count : 0;
  at::Tensor gradients = empty_beside(streams, {shape.tokens, count}, at::kFloat);
  if (!writes) gradients.zero_();
  Call call = call_on_streams("streams backward: coefficients", shape, streams);
  call.launch(StreamDots{.count = count_of(shape),
                         .streams = first > 0 ? call.read_floats(streams) : nullptr,
                         .later = call.read_floats(step.streams_gradient),
                         .input_gradient = call.read_floats(input_gradient),
                         .update = call.read(step.write.update),
                         .read = columns_from(call, gradients, 0, first > 0),
                         .write = columns_from(call, gradients, first, writes),
                         .mix = columns_from(call, gradients, first + shape.count, step.write.mixes)});
  return gradients;
}

void set_update_gradient(const StreamShape& shape, const StreamBackward& step) {
  if (!step.earlier.coefficients.defined()) {
    step.update_gradient.copy_(step.streams_gradient.view({-1, shape.count, shape.width}).sum(1).view(shape.sizes));
    return;
  }
  Call call = call_on_streams("streams backward: update", shape, step.update_gradient);
  call.launch(SumStreams{count_of(shape), call.read_floats(step.streams_gradient),
                         columns_from(call, step.earlier.coefficients, step.earlier.first),
                         call.write(step.update_gradient)});
}

// What mHC's backward pass needs.
struct SavedHyper {
  StreamShape shape;
  HyperConnection weights;
  at::Tensor squares;
  at::Tensor products;
  at::Tensor coefficients;

  static constexpr int64_t kRun = 64;  // tokens in a block

  Call call(const char* name) const {
    return {name, squares.device(), at::kFloat, divide_up(shape.tokens, kRun), kRun};
  }

  HyperCoefficients kernel(Call& call) const {
    return {.tokens = shape.tokens,
            .count = count_of(shape),
            .logits = static_cast<int>(products.size(1)),
            .elements = static_cast<float>(shape.count * shape.width),
            .eps = shape.eps,
            .squares = call.scalars(squares),
            .base = call.scalars(weights.base),
            .scale = call.scalars(weights.scale),
            .products = call.scalars(products),
            .coefficients = call.scalars(coefficients)};
  }

  Tensors backward(StreamBackward& step, const at::Tensor& input_gradient) const {
    const at::Tensor streams = stored_streams(shape, step.state);
    const at::Tensor gradients = coefficient_gradients(shape, step, streams, input_gradient, products.size(1));
    const at::Tensor scale_terms = buffer_like(gradients);
    const at::Tensor product_gradients = buffer_like(gradients);
    const at::Tensor removed = empty_beside(streams, {shape.tokens}, at::kFloat);
    const at::Tensor noted = empty_beside(streams, {sinkhorn_sums(kMostStreams), shape.tokens}, at::kFloat);
    Call of_logits = call("mHC backward: coefficients");
    of_logits.launch(HyperCoefficientsBackward{kernel(of_logits), of_logits.scalars(gradients),
                                               of_logits.scalars(scale_terms), of_logits.scalars(product_gradients),
                                               of_logits.scalars(removed), of_logits.scalars(noted)},
                     {.threads = kRun});

    const at::Tensor later = std::exchange(step.streams_gradient, buffer_like(streams));
    Call of_streams = call_on_streams("mHC backward: streams", shape, streams);
    of_streams.launch(MixStreams{.count = count_of(shape),
                                 .before = of_streams.read_floats(later),
                                 .before_is_one_row = false,
                                 .mix = columns_from(of_streams, coefficients, 2 * shape.count, step.write.mixes),
                                 .transposes = false,
                                 .weights = columns_from(of_streams, coefficients, 0),
                                 .added = of_streams.read_floats(input_gradient),
                                 .added_is_float = true,
                                 .removed = of_streams.scalars(removed),
                                 .other = of_streams.read_floats(streams),
                                 .after = of_streams.write_floats(step.streams_gradient),
                                 .squares = nullptr});
    matmul_aten_into(kStreamMatmuls, step.streams_gradient, product_gradients, weights.fn, /*accumulate=*/true);
    set_update_gradient(shape, step);
    return {matmul_aten(kStreamMatmuls, product_gradients.t(), streams, at::kFloat), gradients.sum(0),
            scale_gradient(scale_terms.sum(0), shape.count)};
  }
};

// What the gated residual's two passes share.
struct SavedGate {
  StreamShape shape;
  GatedRead weights;
  at::Tensor squares;
  at::Tensor down = weights.down.rounded(shape.dtype);
  at::Tensor up = weights.up.rounded(shape.dtype);
  at::Tensor before_silu = {};
  at::Tensor write_weights = {};

  NormStreams norm(Call& call, const at::Tensor& streams, const at::Tensor& normed) const {
    return {count_of(shape),
            shape.eps,
            call.read_floats(streams),
            call.scalars(squares),
            call.read_floats(weights.gain_offset),
            call.write(normed)};
  }

  at::Tensor normalize(const at::Tensor& streams) const {
    at::Tensor normed = empty_beside(streams, streams.sizes(), shape.dtype);
    Call call = call_on_streams("gated residual: norm", shape, streams);
    call.launch(norm(call, streams, normed));
    return normed;
  }

  at::Tensor hidden() const { return at::silu(before_silu).to(shape.dtype); }

  // Gives the logits, or with `gradient` their gradient. It sets the one of the last two that is defined.
  at::Tensor gate(const at::Tensor& normed, const at::Tensor& gradient, const at::Tensor& result,
                  const at::Tensor& normed_gradient) const {
    at::Tensor logits = matmul_aten(kStreamMatmuls, hidden(), up.t(), shape.dtype);
    Call call =
        call_on_streams(gradient.defined() ? "gated residual backward: gates" : "gated residual: gates", shape, normed);
    call.launch(GateStreams{count_of(shape), call.read(normed), call.write(logits), call.write(result),
                            call.read(gradient), call.write_floats(normed_gradient)});
    return logits;
  }

  Tensors backward(StreamBackward& step) const {
    const at::Tensor streams = stored_streams(shape, step.state);
    const at::Tensor normed = normalize(streams);
    const at::Tensor normed_gradient = buffer_like(streams);
    const at::Tensor of_logits = gate(normed, step.input_gradient, {}, normed_gradient);
    at::Tensor projected = at::silu_backward(matmul_aten(kStreamMatmuls, of_logits, up, at::kFloat), before_silu);
    if (write_weights.defined()) {
      const at::Tensor slope = write_weights.sub(write_weights.mul(write_weights), 0.5);
      projected = at::cat({projected, coefficient_gradients(shape, step, streams, {}, shape.count).mul_(slope)}, 1);
    }
    projected = projected.div_(shape.count).to(shape.dtype);
    weights.up.add_gradient(matmul_aten(kStreamMatmuls, of_logits.t(), hidden(), at::kFloat));
    weights.down.add_gradient(matmul_aten(kStreamMatmuls, projected.t(), normed, at::kFloat));
    matmul_aten_into(kStreamMatmuls, normed_gradient, projected, down, /*accumulate=*/true);

    if (!step.streams_gradient.defined()) step.streams_gradient = buffer_like(streams).zero_();
    Call call = call_on_streams("gated residual backward: norm", shape, streams);
    const at::Tensor gain_gradient =
        call.launch(NormStreamsBackward{norm(call, streams, {}), call.read_floats(normed_gradient),
                                        call.write_floats(step.streams_gradient)},
                    {.sums = shape.count * shape.width});
    set_update_gradient(shape, step);
    return {gain_gradient};
  }
};

at::Tensor room_for_squares(const StreamCall& call) {
  return empty_beside(call.state.stored, {call.shape.tokens, call.shape.count}, at::kFloat);
}

}  // namespace

StreamRead read_streams(const StreamCall& call, const HyperConnection& weights, const Norm& norm) {
  const StreamShape& shape = call.shape;
  const at::Tensor squares = room_for_squares(call);
  const at::Tensor streams = stored_streams(shape, call.state, squares);
  const at::Tensor fn = weights.fn.tensor_data();
  const at::Tensor products = matmul_aten(kStreamMatmuls, streams, fn.t(), at::kFloat);
  const SavedHyper saved = {shape, {fn, weights.base, weights.scale}, squares, products, buffer_like(products)};
  Call of_logits = saved.call("mHC: coefficients");
  of_logits.launch(saved.kernel(of_logits), {.threads = SavedHyper::kRun});

  NormCall read("mHC: read", streams.narrow(1, 0, shape.width).view(shape.sizes), {}, {}, norm, call.needs_gradient);
  read.call.launch(ReadStreams{count_of(shape), read.call.read_floats(streams),
                               columns_from(read.call, saved.coefficients, 0), read.kernel},
                   {.keeps_row = true});
  read.saved.has_stream = true;
  const auto backward = [saved, of_norm = read.saved](StreamBackward& step) {
    const NormGradients gradients = norm_backward(of_norm, {}, step.input_gradient);
    Tensors results = saved.backward(step, gradients.stream);
    results.insert(results.end(), {gradients.gain, gradients.bias});
    return results;
  };
  const int64_t logits = products.size(1);
  const StreamWrite write = {saved.coefficients, shape.count, logits > 2 * shape.count};
  return {read.normed, logits > shape.count ? write : StreamWrite(), streams, backward};
}

StreamRead read_streams(const StreamCall& call, const GatedRead& weights) {
  const at::NoGradGuard no_gradients;
  const StreamShape& shape = call.shape;
  SavedGate saved = {shape, weights, room_for_squares(call)};
  const int64_t rank = saved.up.size(1);
  const at::Tensor streams = stored_streams(shape, call.state, saved.squares);
  const at::Tensor normed = saved.normalize(streams);
  const at::Tensor projected = matmul_aten(kStreamMatmuls, normed, saved.down.t(), at::kFloat).div_(shape.count);
  saved.before_silu = projected.narrow(1, 0, rank);
  if (projected.size(1) > rank) saved.write_weights = projected.slice(1, rank).sigmoid().mul_(2).contiguous();
  const at::Tensor result = empty_beside(streams, shape.sizes, shape.dtype);
  saved.gate(normed, {}, result, {});
  return {result, {saved.write_weights}, streams, [saved](StreamBackward& step) { return saved.backward(step); }};
}

}  // namespace depthroute::ops::cuda
