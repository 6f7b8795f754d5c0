#include "ops/muon/muon_kernel.h"

#include "ops/cpu/parallel.h"
#include "ops/cpu/scratch.h"
#include "ops/cpu/simd.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

constexpr int64_t kChunk = 1 << 14;

// Calls body(first element, count).
template <typename Body>
void for_chunks(int64_t size, const Body& body) {
  parallel(divide_up(size, kChunk), [&](int64_t task) { body(task * kChunk, lesser(kChunk, size - task * kChunk)); });
}

// The square of kLanes rows and columns from (top, left), and its image above the diagonal.
template <typename T>
DEPTHROUTE_INLINE void mirror_square(const MirrorLower& op, int64_t top, int64_t left) {
  const int64_t rows = lesser(kLanes, op.side - top);
  const int64_t columns = lesser(kLanes, op.side - left);
  Vec square[kLanes] = {};
  Vec image[kLanes];
  DEPTHROUTE_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
    if (i < rows) square[i] = load(op.lower + (top + i) * op.side + left, columns) * op.lower_factor;
    if (i < rows && op.result_factor != 0)
      square[i] += load(row<T>(op.result, top + i) + left, columns) * op.result_factor;
    image[i] = square[i];
  }
  transpose(image);
  const Ints lane = lane_numbers();
  DEPTHROUTE_UNROLL for (int32_t i = 0; i < kLanes; ++i) {
    if (top == left) {
      image[i] = lane > i ? image[i] : square[i] + (lane == i ? broadcast(op.diagonal) : Vec{});
    } else if (i < rows) {
      store(row<T>(op.result, top + i) + left, square[i]);
    }
    if (i < columns) store(row<T>(op.result, left + i) + top, image[i], rows);
  }
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void MuonDirection::run<kIsa>() const {
  const Scratch squares(divide_up(size, kChunk));
  for_chunks(size, [&, op = *this](int64_t first, int64_t elements) {
    Vec sum{};
    for_vectors(elements, [&](int64_t i, int64_t count) {
      const Vec fresh = load(op.gradient + first + i, count) * op.gradient_scale;
      const Vec kept = fresh + (load(op.momentum + first + i, count) - fresh) * op.kept_momentum;
      const Vec mix = fresh + (kept - fresh) * op.kept_momentum;
      store(op.momentum + first + i, kept, count);
      store(op.gradient + first + i, mix, count);
      sum += mix * mix;
    });
    squares.data()[first / kChunk] = sum_lanes(sum);
  });
  double total = 0;
  for (int64_t chunk = 0; chunk < divide_up(size, kChunk); ++chunk) total += squares.data()[chunk];
  const auto norm = static_cast<float>(__builtin_sqrt(total));
  const float factor = 1 / (norm > least_norm ? norm : least_norm);
  with_type(result.type, [&]<typename T>() {
    for_chunks(size, [&](int64_t first, int64_t elements) {
      for_vector_pairs(elements,
                       [=, from = gradient + first, to = row<T>(result, 0) + first](int64_t i, int64_t count) {
                         store(to + i, load_pair(from + i, count) * factor, count);
                       });
    });
  });
}

template <>
void MirrorLower::run<kIsa>() const {
  with_type(result.type, [&]<typename T>() {
    parallel(divide_up(side, kLanes), [op = *this](int64_t task) {
      for (int64_t left = 0; left <= task * kLanes; left += kLanes) mirror_square<T>(op, task * kLanes, left);
    });
  });
}

template <>
void MuonApply::run<kIsa>() const {
  with_type(direction.type, [&]<typename T>() {
    for_chunks(size, [op = *this](int64_t first, int64_t elements) {
      float* weights = op.weight + first;
      const T* steps = row<T>(op.direction, 0) + first;
      for_vectors(elements, [&](int64_t i, int64_t count) {
        store(weights + i, load(weights + i, count) * op.kept_share - load(steps + i, count) * op.step_size, count);
      });
    });
  });
}

}  // namespace depthroute::ops::cpu
