#include "ops/sum/sum_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

DEPTHROUTE_INLINE Vec load_any(const Rows& rows, int64_t index, int64_t column, int64_t count) {
  const int64_t offset = index * rows.stride + column;
  return rows.type == Type::bf16 ? load(static_cast<const Bf16*>(rows.data) + offset, count)
                                 : load(static_cast<const float*>(rows.data) + offset, count);
}

template <typename T>
void sum_row(const WeightedSum& op, int64_t index) {
  T* sum = row<T>(op.sum, index);
  for_vectors(op.width, [&](int64_t i, int64_t count) {
    Vec total{};
    for (int64_t term = 0; term < op.term_count; ++term) {
      total += (op.weights != nullptr ? op.weights[term] : 1.0F) * load_any(op.terms[term], index, i, count);
    }
    store(sum + i, total, count);
  });
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void WeightedSum::run<kIsa>() const {
  with_type(sum.type, [&]<typename T>() {
    RowTasks(rows, width * term_count).run([&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) sum_row<T>(*this, index);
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
