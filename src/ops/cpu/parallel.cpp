#include "ops/cpu/parallel.h"

#include <atomic>
#include <exception>
#include <vector>

#include "ops/runtime.h"

// Declared here because linters and some compilers come without <omp.h>.
extern "C" int omp_get_thread_num() noexcept;
extern "C" int omp_in_parallel() noexcept;

namespace depthroute::ops::cpu {

int64_t thread_count() { return omp_in_parallel() != 0 ? 1 : ops::threads(); }

void run_tasks(int64_t count, void (*function)(const void*, int64_t), const void* context) {
  const int64_t threads = thread_count();
  if (count <= 1 || threads == 1) {
    for (int64_t index = 0; index < count; ++index) function(context, index);
    return;
  }
  // A thread starts on its own share, whose rows are likely in its cache from the last kernel, then helps the others.
  struct alignas(64) Share {
    std::atomic<int64_t> taken = 0;
  };
  thread_local std::vector<Share> kept;
  if (std::ssize(kept) != threads) kept = std::vector<Share>(threads);
  Share* const shares = kept.data();
  for (Share& share : kept) share.taken.store(0, std::memory_order_relaxed);
  std::exception_ptr failure;
#pragma omp parallel
  try {
    for (int64_t turn = 0; turn < threads; ++turn) {
      const int64_t share = (omp_get_thread_num() + turn) % threads;
      const int64_t begin = count * share / threads;
      const int64_t end = count * (share + 1) / threads;
      for (int64_t index = begin + shares[share].taken++; index < end; index = begin + shares[share].taken++) {
        function(context, index);
      }
    }
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace depthroute::ops::cpu
