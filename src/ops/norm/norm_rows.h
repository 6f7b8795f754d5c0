#pragma once

// One token's norm, which the readout's kernels run too.

#include "ops/cpu/simd.h"
#include "ops/norm/norm_kernel.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {

// Rows are asked for this many tokens before they are needed.
constexpr int64_t kTokensAhead = 4;

// What a readout adds to one token: gate · mix + total.
template <typename T>
struct Addend {
  const T* mix = nullptr;
  float gate = 0;
  const T* total = nullptr;
};

// Subtracts a row's mean from it, and gives the sum of the squares that remain.
[[gnu::noinline]] inline float center(float* values, int64_t width) {
  VecPair total{};
  for_vector_pairs(width, [=, &total](int64_t i, int64_t count) { total = total + load_pair(values + i, count); });
  const Vec mean = broadcast(sum_lanes(total) / static_cast<float>(width));
  VecPair squares{};
  for_vector_pairs(width, [=, &squares](int64_t i, int64_t count) {
    store(values + i, load_pair(values + i, count) - VecPair{mean, mean}, count);
    // Loaded again, so that the lanes past the end are zero.
    const VecPair centered = load_pair(values + i, count);
    squares = squares + centered * centered;
  });
  return sum_lanes(squares);
}

template <typename T>
[[gnu::noinline]] float mean_product(const T* values, const float* factors, int64_t width) {
  VecPair total{};
  for_vector_pairs(width, [=, &total](int64_t i, int64_t count) {
    total = total + load_pair(values + i, count) * load_pair(factors + i, count);
  });
  return sum_lanes(total) / static_cast<float>(width);
}

// Normalises stream + update + addend, of which any part may be absent. `sum` is a row of scratch space.
template <typename T>
DEPTHROUTE_INLINE void add_norm_row(const AddNorm& op, int64_t token, Addend<T> addend, float* sum) {
  const float* stream = row<float>(op.stream, token);
  const T* update = row<T>(op.update, token);
  float* new_stream = row<float>(op.new_stream, token);
  const int64_t ahead = kTokensAhead * op.width;
  VecPair squares{};
  for_vector_pairs(op.width, [=, &squares](int64_t i, int64_t count) {
    VecPair values = stream != nullptr ? load_pair(stream + i, count) : VecPair{};
    if (update != nullptr) {
      prefetch(stream + ahead + i, 2 * kLanes);
      prefetch(new_stream + ahead + i, 2 * kLanes);
      values = values + load_pair(update + i, count);
      store(new_stream + i, values, count);
    }
    if (addend.mix != nullptr) values = values + load_pair(addend.mix + i, count) * addend.gate;
    if (addend.total != nullptr) values = values + load_pair(addend.total + i, count);
    store(sum + i, values, count);
    squares = squares + values * values;
  });
  const float scale = inverse_rms(op.centered ? center(sum, op.width) : sum_lanes(squares), op.width, op.eps);
  op.inverse_rms[token] = scale;
  T* unit = row<T>(op.unit, token);
  T* normed = row<T>(op.normed, token);
  for_vector_pairs(op.width, [=, gain = op.gain, bias = op.bias](int64_t i, int64_t count) {
    const VecPair values = load_pair(sum + i, count) * scale;
    if (unit != nullptr) {
      prefetch(unit + ahead + i, 2 * kLanes);
      store(unit + i, values, count);
    }
    prefetch(normed + ahead + i, 2 * kLanes);
    const VecPair scaled = values * load_pair(gain + i, count);
    store(normed + i, bias != nullptr ? scaled + load_pair(bias + i, count) : scaled, count);
  });
}

// Calls also(offset, gradient, count) with each piece of the gradient of the norm's input. Lanes past
// `count` need not be zero.
template <typename T, typename Also>
DEPTHROUTE_INLINE void add_norm_backward_row(const AddNormBackward& op, int64_t token, float* gain_sums,
                                             const Also& also) {
  const T* normed_gradient = row<T>(op.normed_gradient, token);
  const T* unit = row<T>(op.unit, token);
  const float* gain = op.gain;
  const float* factors = op.unit_factors;
  const int64_t ahead = kTokensAhead * op.width;
  VecPair along{};
  for_vector_pairs(op.width, [=, &along](int64_t i, int64_t count) {
    prefetch(unit + ahead + i, 2 * kLanes);
    prefetch(normed_gradient + ahead + i, 2 * kLanes);
    const VecPair product =
        load_pair(normed_gradient + i, count) * (load_pair(unit + i, count) * load_pair(factors + i, count));
    store(gain_sums + i, load_pair(gain_sums + i, count) + product, count);
    along = along + product * load_pair(gain + i, count);
  });
  const float mean_along = sum_lanes(along) * (1 / static_cast<float>(op.width));
  const Vec mean = broadcast(op.centered ? mean_product(normed_gradient, gain, op.width) : 0);
  const float scale = op.inverse_rms[token];
  const float* later = row<float>(op.new_stream_gradient, token);
  float* stream_gradient = row<float>(op.stream_gradient, token);
  T* update_gradient = row<T>(op.update_gradient, token);
  for_vector_pairs(op.width, [=, &also](int64_t i, int64_t count) {
    const VecPair removed =
        load_pair(unit + i, count) * load_pair(factors + i, count) * mean_along + VecPair{mean, mean};
    VecPair gradient = (load_pair(normed_gradient + i, count) * load_pair(gain + i, count) - removed) * scale;
    also(i, gradient, count);
    if (later != nullptr) {
      prefetch(later + ahead + i, 2 * kLanes);
      gradient = gradient + load_pair(later + i, count);
    }
    if (stream_gradient != nullptr) store(stream_gradient + i, gradient, count);
    if (update_gradient != nullptr) store(update_gradient + i, gradient, count);
  });
}

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
