#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace depthroute {

// Runs `consume(transform(*job))` for each job that `produce` gives, until it gives an empty optional. Only
// `transform` runs in parallel, and results are consumed in the jobs' order, whatever the number of threads. Each
// thread holds one job at a time. The first exception stops the work and is rethrown.
template <typename Produce, typename Transform, typename Consume>
void run_pipeline(int threads, const Produce& produce, const Transform& transform, const Consume& consume) {
  std::mutex producing;
  int64_t produced = 0;
  std::mutex consuming;
  int64_t consumed = 0;
  std::exception_ptr failure;
  std::condition_variable turn_changed;

  const auto run_one_job = [&] {
    std::unique_lock producer(producing);
    const auto job = produce();
    if (!job) return false;
    const int64_t turn = produced++;
    producer.unlock();

    const auto result = transform(*job);

    std::unique_lock consumer(consuming);
    turn_changed.wait(consumer, [&] { return consumed == turn || failure; });
    if (failure) return false;
    consume(result);
    ++consumed;
    turn_changed.notify_all();
    return true;
  };
  const auto work = [&] {
    try {
      while (run_one_job()) {
      }
    } catch (...) {
      const std::scoped_lock consumer(consuming);
      if (!failure) failure = std::current_exception();
      turn_changed.notify_all();
    }
  };

  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work);
  work();
  others.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace depthroute
