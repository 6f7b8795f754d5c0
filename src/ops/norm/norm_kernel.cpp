#include "ops/cpu/row_tasks.h"
#include "ops/norm/norm_rows.h"

namespace depthroute::ops::cpu {

template <>
void AddNorm::run<kIsa>() const {
  with_type(normed.type, [&]<typename T>() {
    RowTasks(tokens, width).run([&](int64_t begin, int64_t end) {
      const Scratch sum(width);
      for (int64_t token = begin; token < end; ++token) add_norm_row<T>(*this, token, {}, sum.data());
    });
  });
}

template <>
void AddNormBackward::run<kIsa>() const {
  with_type(unit.type, [&]<typename T>() {
    RowTasks(tokens, width).run_summing(gain_gradient, width, [&](int64_t begin, int64_t end, float* sums) {
      for (int64_t token = begin; token < end; ++token) {
        add_norm_backward_row<T>(*this, token, sums, [](int64_t, VecPair, int64_t) {});
      }
    });
  });
}

}  // namespace depthroute::ops::cpu
