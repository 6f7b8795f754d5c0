#include "ops/embedding/embedding_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {

// Each task owns some of the rows and looks through all the ids, so no two threads add to one row.
template <>
void AddToRows::run<kIsa>() const {
  RowTasks(height, width).run([&](int64_t begin, int64_t end) {
    if (!accumulate) std::memset(sums + begin * width, 0, (end - begin) * width * sizeof(float));
    for (int64_t token = 0; token < tokens; ++token) {
      if (ids[token] < begin || ids[token] >= end) continue;
      for_vectors(width, [sum = sums + ids[token] * width, piece = pieces + token * width](int64_t i, int64_t count) {
        store(sum + i, load(sum + i, count) + load(piece + i, count), count);
      });
    }
  });
}

}  // namespace depthroute::ops::cpu
