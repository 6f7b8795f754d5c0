#include "ops/sum/sum_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

constexpr int64_t kRowsAhead = 8;

DEPTHROUTE_INLINE Vec load_any(const Rows& rows, int64_t index, int64_t column, int64_t count) {
  const int64_t offset = index * rows.stride + column;
  return rows.type == Type::bf16 ? load(static_cast<const Bf16*>(rows.data) + offset, count)
                                 : load(static_cast<const float*>(rows.data) + offset, count);
}

// Term by term, so that the loops do not branch on types. `total` is a row of scratch space.
template <typename T>
void sum_row(const WeightedSum& op, int64_t index, float* total) {
  T* sum = row<T>(op.sum, index);
  for (int64_t term = 0; term < op.term_count; ++term) {
    const float weight = op.weights != nullptr ? op.weights[term] : 1;
    with_type(op.terms[term].type, [&]<typename Stored>() {
      const Stored* values = row<Stored>(op.terms[term], index);
      prefetch(values + kRowsAhead * op.terms[term].stride, op.width);
      for_vectors(op.width, [=, last = term + 1 == op.term_count](int64_t i, int64_t count) {
        const Vec so_far = weight * load(values + i, count) + (term > 0 ? load(total + i, count) : Vec{});
        if (last) {
          store(sum + i, so_far, count);
        } else {
          store(total + i, so_far, count);
        }
      });
    });
  }
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void WeightedSum::run<kIsa>() const {
  with_type(sum.type, [&]<typename T>() {
    RowTasks(rows, width * term_count).run([&](int64_t begin, int64_t end) {
      const Scratch total(width);
      for (int64_t index = begin; index < end; ++index) sum_row<T>(*this, index, total.data());
    });
  });
}

template <>
void InnerProducts::run<kIsa>() const {
  RowTasks(rows, width * term_count).run_summing(products, term_count, [&](int64_t begin, int64_t end, float* sums) {
    for (int64_t term = 0; term < term_count; ++term) {
      Vec total{};
      for (int64_t index = begin; index < end; ++index) {
        Vec in_row{};
        for_vectors(width, [&](int64_t i, int64_t count) {
          in_row += load_any(terms[term], index, i, count) * load_any(factor, index, i, count);
        });
        total += in_row;
      }
      sums[term] = sum_lanes(total);
    }
  });
}

}  // namespace depthroute::ops::cpu
