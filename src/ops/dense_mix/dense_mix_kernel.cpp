// The mix is bound by memory, so a token's states are read once for all ways, and the sums that a norm takes, like
// their gradients, never leave the first-level cache.

#include "ops/dense_mix/dense_mix_kernel.h"

#include "ops/cpu/row_tasks.h"
#include "ops/norm/norm_rows.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

// A dozen streams are too many for the hardware's prefetcher.
constexpr int64_t kFloatsAhead = 512;

template <int Ways>
void sum_states(const DenseMix& op, int64_t token, float* const (&sums)[Ways]) {
  const int64_t states = op.state_count;
  const float* weights = op.weights + token * Ways * states;
  for_vector_pairs(op.width, [&, start = token * op.width](int64_t i, int64_t count) {
    VecPair totals[Ways] = {};
    for (int64_t state = 0; state < states; ++state) {
      const float* source = op.states[state] + start + i;
      prefetch(source + kFloatsAhead, 2 * kLanes);
      const VecPair values = load_pair(source, count);
      DEPTHROUTE_UNROLL for (int way = 0; way < Ways; ++way) {
        totals[way] = totals[way] + values * weights[way * states + state];
      }
    }
    DEPTHROUTE_UNROLL for (int way = 0; way < Ways; ++way) store(sums[way] + i, totals[way], count);
  });
}

[[gnu::noinline]] void normalize_sum(AddNorm norm, int64_t token, float* sum) {
  norm.stream = {sum, 0};
  with_type(norm.normed.type, [&]<typename T>() { add_norm_row<T>(norm, token, {}, sum); });
}

template <int Ways>
void mix_tokens(const DenseMix& op, int64_t begin, int64_t end) {
  const Scratch space(Ways * op.width);
  for (int64_t token = begin; token < end; ++token) {
    float* sums[Ways];
    for (int way = 0; way < Ways; ++way) {
      sums[way] = op.sums[way].data != nullptr ? row<float>(op.sums[way], token) : space.data() + way * op.width;
    }
    sum_states<Ways>(op, token, sums);
    for (int way = 0; way < Ways; ++way) {
      if (op.sums[way].data == nullptr) normalize_sum(op.norms[way], token, sums[way]);
    }
  }
}

// The gradient of one token's sum. `space` is a row of zeros if the way has no norm.
[[gnu::noinline]] const float* sum_gradient(const DenseMixBackward& op, int way, int64_t token, float* space,
                                            float* gain_sums) {
  if (const float* given = row<float>(op.sum_gradients[way], token)) {
    prefetch(given + kFloatsAhead, op.width);
    return given;
  }
  AddNormBackward norm = op.norms[way];
  if (norm.unit.data == nullptr) return space;
  norm.stream_gradient = {space, 0};
  with_type(norm.unit.type,
            [&]<typename T>() { add_norm_backward_row<T>(norm, token, gain_sums, [](int64_t, VecPair, int64_t) {}); });
  return space;
}

// Adds to one token's gradient of one state, and gives the state's products with the ways' gradients in the first
// lanes.
template <int Ways>
DEPTHROUTE_INLINE Vec add_to_state(const DenseMixBackward& op, int64_t token, int64_t state,
                                   const float* const (&gradients)[Ways]) {
  const int64_t start = token * op.width;
  const StateRows rows = op.states[state];
  Vec weights[Ways];
  DEPTHROUTE_UNROLL for (int way = 0; way < Ways; ++way) {
    weights[way] = broadcast(op.weights[(token * Ways + way) * op.state_count + state]);
  }
  Vec dots[kMostWays] = {};
  for_vectors(op.width, [&](int64_t i, int64_t count) {
    prefetch(rows.values + start + i + kFloatsAhead, 1);
    prefetch(rows.total + start + i + kFloatsAhead, 1);
    const Vec values = load(rows.values + start + i, count);
    Vec total = rows.later != nullptr ? load(rows.later + start + i, count) : Vec{};
    DEPTHROUTE_UNROLL for (int way = 0; way < Ways; ++way) {
      const Vec gradient = load(gradients[way] + i, count);
      total += gradient * weights[way];
      dots[way] += gradient * values;
    }
    store(rows.total + start + i, total, count);
  });
  return fold<Sum, kMostWays>(fold_each<Sum, kMostWays>(dots));
}

template <int Ways>
void unmix_tokens(const DenseMixBackward& op, int64_t begin, int64_t end, float* gain_sums) {
  const int64_t width = op.width;
  const Scratch space(Ways * width);
  std::memset(space.data(), 0, Ways * width * sizeof(float));
  for (int64_t token = begin; token < end; ++token) {
    const float* gradients[Ways];
    for (int way = 0; way < Ways; ++way) {
      gradients[way] = sum_gradient(op, way, token, space.data() + way * width, gain_sums + way * width);
    }
    for (int64_t state = 0; state < op.state_count; ++state) {
      const Vec dots = add_to_state<Ways>(op, token, state, gradients);
      DEPTHROUTE_UNROLL for (int way = 0; way < Ways; ++way) {
        op.weight_gradients[(token * Ways + way) * op.state_count + state] = dots[way];
      }
    }
  }
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void DenseMix::run<kIsa>() const {
  RowTasks(tokens, width * state_count).run([&](int64_t begin, int64_t end) {
    way_count == 1 ? mix_tokens<1>(*this, begin, end) : mix_tokens<kMostWays>(*this, begin, end);
  });
}

template <>
void DenseMixBackward::run<kIsa>() const {
  const Scratch gains(way_count * width);
  RowTasks(tokens, width * state_count)
      .run_summing(gains.data(), way_count * width, [&](int64_t begin, int64_t end, float* sums) {
        way_count == 1 ? unmix_tokens<1>(*this, begin, end, sums) : unmix_tokens<kMostWays>(*this, begin, end, sums);
      });
  for (int64_t way = 0; way < way_count; ++way) {
    if (norms[way].gain_gradient != nullptr) copy(norms[way].gain_gradient, gains.data() + way * width, width);
  }
}

}  // namespace depthroute::ops::cpu
