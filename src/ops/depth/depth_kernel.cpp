// A token's sources are read twice, for their scores and then for the sum. Only the first reading goes to memory.

#include "ops/depth/depth_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// One source at one token.
struct Measures {
  float score;
  float inverse_rms;
  float dot;  // its product with the mix's gradient, if there is one
};

template <typename T, bool Dotted>
DEPTHROUTE_INLINE Measures measure(const DepthSources& sources, int64_t index, int64_t token, const T* gradient) {
  const T* values = row<T>(sources.rows[index], token);
  VecPair squares{};
  VecPair products{};
  VecPair dots{};
  for_vector_pairs(sources.width, [&, width = sources.width, query = sources.query](int64_t i, int64_t count) {
    // Dozens of streams are too many for the hardware's prefetcher.
    prefetch(values + width + i, 2 * kLanes);
    const VecPair value = load_pair(values + i, count);
    squares = squares + value * value;
    products = products + value * load_pair(query + i, count);
    if constexpr (Dotted) dots = dots + value * load_pair(gradient + i, count);
  });
  const float scale = inverse_rms(sum_lanes(squares), sources.width, sources.eps);
  return {sum_lanes(products) * scale, scale, Dotted ? sum_lanes(dots) : 0};
}

void softmax_in_place(float* scores, int64_t size) {
  float peak = -kInfinity;
  for (int64_t i = 0; i < size; ++i) peak = scores[i] > peak ? scores[i] : peak;
  Vec total{};
  for_vectors(size, [&](int64_t i, int64_t count) {
    const Vec exps = keep_lanes(exponential(load(scores + i, count) - peak), 0, count, 0);
    store(scores + i, exps, count);
    total += exps;
  });
  const float share = 1 / sum_lanes(total);
  for (int64_t i = 0; i < size; ++i) scores[i] *= share;
}

template <typename T>
void attend(const AttendToDepth& op, int64_t token, float* sums) {
  const DepthSources sources = op.sources;
  float* weights = sources.weights + token * sources.count;
  for (int64_t i = 0; i < sources.count; ++i) weights[i] = measure<T, false>(sources, i, token, nullptr).score;
  softmax_in_place(weights, sources.count);
  std::memset(sums, 0, sources.width * sizeof(float));
  for (int64_t index = 0; index < sources.count; ++index) {
    for_vector_pairs(sources.width, [sums, values = row<T>(sources.rows[index], token), weight = weights[index]](
                                        int64_t i, int64_t count) {
      store(sums + i, load_pair(sums + i, count) + load_pair(values + i, count) * weight, count);
    });
  }
  copy(row<T>(op.mix, token), sums, sources.width);
}

template <typename T>
void attend_backward(const AttendToDepthBackward& op, int64_t token, Measures* measures, float* query_sums) {
  const DepthSources sources = op.sources;
  const float* weights = sources.weights + token * sources.count;
  const T* gradient = row<T>(op.gradient, token);
  float mix_dot = 0;
  for (int64_t index = 0; index < sources.count; ++index) {
    measures[index] = measure<T, true>(sources, index, token, gradient);
    mix_dot += weights[index] * measures[index].dot;
  }
  for (int64_t index = 0; index < sources.count; ++index) {
    const Measures& measured = measures[index];
    const float weight = weights[index];
    const float along_query = weight * (measured.dot - mix_dot) * measured.inverse_rms;
    const float shrink = along_query * measured.score * measured.inverse_rms / static_cast<float>(sources.width);
    const T* values = row<T>(sources.rows[index], token);
    T* result = row<T>(op.source_gradients[index], token);
    for_vector_pairs(sources.width, [=, width = sources.width, query = sources.query](int64_t i, int64_t count) {
      prefetch(result + width + i, 2 * kLanes);
      const VecPair value = load_pair(values + i, count);
      const VecPair as_value = load_pair(gradient + i, count) * weight;
      store(result + i, as_value + load_pair(query + i, count) * along_query - value * shrink, count);
      store(query_sums + i, load_pair(query_sums + i, count) + value * along_query, count);
    });
  }
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void AttendToDepth::run<kIsa>() const {
  with_type(mix.type, [&]<typename T>() {
    RowTasks(sources.tokens, sources.width * sources.count).run([&](int64_t begin, int64_t end) {
      const Scratch sums(sources.width);
      for (int64_t token = begin; token < end; ++token) attend<T>(*this, token, sums.data());
    });
  });
}

template <>
void AttendToDepthBackward::run<kIsa>() const {
  with_type(gradient.type, [&]<typename T>() {
    RowTasks(sources.tokens, sources.width * sources.count)
        .run_summing(query_gradient, sources.width, [&](int64_t begin, int64_t end, float* sums) {
          const Scratch space(floats_for<Measures>(sources.count));
          for (int64_t token = begin; token < end; ++token) {
            attend_backward<T>(*this, token, reinterpret_cast<Measures*>(space.data()), sums);
          }
        });
  });
}

}  // namespace depthroute::ops::cpu
