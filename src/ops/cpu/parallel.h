#pragma once

#include <cstdint>

namespace depthroute::ops::cpu {

int64_t thread_count();

void run_tasks(int64_t count, void (*function)(const void*, int64_t), const void* context);

// Calls task(0) … task(count - 1) on torch's threads. Which thread runs which is not fixed, so a sum over tasks must
// keep one partial result per task to be reproducible.
template <typename Task>
void parallel(int64_t count, const Task& task) {
  run_tasks(count, [](const void* context, int64_t index) { (*static_cast<const Task*>(context))(index); }, &task);
}

}  // namespace depthroute::ops::cpu
