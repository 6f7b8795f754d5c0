#include "ops/adamw/adamw_kernel.h"

#include "ops/cpu/parallel.h"
#include "ops/cpu/simd.h"

namespace depthroute::ops::cpu {

template <>
void SumsOfSquares::run<kIsa>() const {
  parallel(chunk_count, [&](int64_t task) {
    const Floats chunk = chunks[task];
    Vec squares{};
    for_vectors(chunk.size, [&](int64_t i, int64_t count) {
      const Vec values = load(chunk.data + i, count);
      squares += values * values;
    });
    sums[task] = sum_lanes(squares);
  });
}

template <>
void AdamW::run<kIsa>() const {
  parallel(chunk_count, [&](int64_t task) {
    for_vectors(chunks[task].size, [chunk = chunks[task], op = *this](int64_t i, int64_t count) {
      const Vec gradient = load(chunk.gradient + i, count) * op.gradient_scale;
      Vec first = load(chunk.first_moment + i, count);
      Vec second = load(chunk.second_moment + i, count);
      first += (gradient - first) * op.first_rate;
      second += (gradient * gradient - second) * op.second_rate;
      const Vec direction = first / (square_root(second) * op.second_correction + op.epsilon);
      store(chunk.first_moment + i, first, count);
      store(chunk.second_moment + i, second, count);
      store(chunk.weight + i, load(chunk.weight + i, count) * chunk.kept_share - direction * chunk.step_size, count);
    });
  });
}

}  // namespace depthroute::ops::cpu
