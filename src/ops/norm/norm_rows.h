#pragma once

// One token's norm, which the readout's kernels run too.

#include "ops/cpu/simd.h"
#include "ops/norm/norm_kernel.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {

// Normalises stream + update + gate · x, where x is a row of scratch space. A gate of zero leaves x unread.
template <typename T>
void add_norm_row(const AddNorm& op, int64_t token, float gate, float* x) {
  const float* stream = row<float>(op.stream, token);
  const T* update = row<T>(op.update, token);
  float* new_stream = row<float>(op.new_stream, token);
  Vec squares{};
  for_vectors(op.width, [=, &squares](int64_t i, int64_t count) {
    Vec sum = stream != nullptr ? load(stream + i, count) : Vec{};
    if (update != nullptr) {
      sum += load(update + i, count);
      store(new_stream + i, sum, count);
    }
    if (gate != 0) sum += gate * load(x + i, count);
    store(x + i, sum, count);
    squares += sum * sum;
  });
  const float scale = inverse_rms(sum_lanes(squares), op.width, op.eps);
  op.inverse_rms[token] = scale;
  T* unit = row<T>(op.unit, token);
  T* normed = row<T>(op.normed, token);
  for_vectors(op.width, [=, gain = op.gain](int64_t i, int64_t count) {
    const Vec values = load(x + i, count) * scale;
    if (unit != nullptr) store(unit + i, values, count);
    store(normed + i, values * load(gain + i, count), count);
  });
}

// Calls also(offset, gradient, count) with each vector of the gradient of the norm's input.
template <typename T, typename Also>
void add_norm_backward_row(const AddNormBackward& op, int64_t token, float* gain_sums, const Also& also) {
  const T* normed_gradient = row<T>(op.normed_gradient, token);
  const T* unit = row<T>(op.unit, token);
  const float* gain = op.gain;
  Vec along{};
  for_vectors(op.width, [=, &along](int64_t i, int64_t count) {
    const Vec product = load(normed_gradient + i, count) * load(unit + i, count);
    store(gain_sums + i, load(gain_sums + i, count) + product, count);
    along += product * load(gain + i, count);
  });
  const float mean_along = sum_lanes(along) / static_cast<float>(op.width);
  const float scale = op.inverse_rms[token];
  const float* later = row<float>(op.new_stream_gradient, token);
  float* stream_gradient = row<float>(op.stream_gradient, token);
  T* update_gradient = row<T>(op.update_gradient, token);
  for_vectors(op.width, [=, &also](int64_t i, int64_t count) {
    Vec gradient =
        (load(normed_gradient + i, count) * load(gain + i, count) - load(unit + i, count) * mean_along) * scale;
    also(i, gradient, count);
    if (later != nullptr) gradient += load(later + i, count);
    if (stream_gradient != nullptr) store(stream_gradient + i, gradient, count);
    if (update_gradient != nullptr) store(update_gradient + i, gradient, count);
  });
}

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
