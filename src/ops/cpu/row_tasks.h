#pragma once

#include "ops/cpu/parallel.h"
#include "ops/cpu/scratch.h"
#include "ops/cpu/simd.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {

// Rows cut into a few ranges for each thread, so that a faster one can take more, or fewer if there is little to do.
class RowTasks {
 public:
  // Ranges begin at multiples of `unit`.
  RowTasks(int64_t rows, int64_t work_per_row, int64_t unit = 1) : rows_(rows) {
    constexpr int64_t kTasksPerThread = 4;
    constexpr int64_t kSmallestTask = 1 << 14;
    const int64_t wanted = greater(
        lesser(thread_count() > 1 ? kTasksPerThread * thread_count() : 1, rows * work_per_row / kSmallestTask), 1);
    size_ = round_up(divide_up(rows, wanted), unit);
  }

  // Calls body(begin, end).
  template <typename Body>
  void run(const Body& body) const {
    parallel(count(), [&](int64_t task) { body(task * size_, lesser((task + 1) * size_, rows_)); });
  }

  // Calls body(begin, end, sums), which adds to `size` floats that start at zero, and gives their totals.
  template <typename Body>
  void run_summing(float* totals, int64_t size, const Body& body) const {
    // Apart by more than a cache line, so that threads do not share one.
    const int64_t stride = round_up(size, 16) + 16;
    const Scratch partials(count() * stride);
    run([&](int64_t begin, int64_t end) {
      float* sums = partials.data() + begin / size_ * stride;
      std::memset(sums, 0, size * sizeof(float));
      body(begin, end, sums);
    });
    for_vectors(size, [&](int64_t i, int64_t lanes) {
      Vec total{};
      for (int64_t task = 0; task < count(); ++task) total += load(partials.data() + task * stride + i, lanes);
      store(totals + i, total, lanes);
    });
  }

 private:
  int64_t count() const { return divide_up(rows_, size_); }

  int64_t rows_;
  int64_t size_;
};

}  // namespace DEPTHROUTE_ISA
}  // namespace depthroute::ops::cpu
