#pragma once

#include <ATen/core/grad_mode.h>
#include <ATen/ops/stack.h>
#include <gtest/gtest.h>

#include <atomic>
#include <barrier>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "distributed/ranks.h"
#include "ops/runtime.h"

namespace depthroute::testing {

// Threads that stand in for a job's processes. Nothing travels before it is waited for.
class ThreadRank final : public Ranks {
 public:
  struct Job {
    explicit Job(int64_t count) : offered(count), barrier(count) {}

    std::vector<at::Tensor> offered;
    std::barrier<> barrier;
    std::atomic<bool> has_failed = false;
    std::mutex mutex;
    LoneRank counters;
  };

  ThreadRank(Job& job, int64_t rank) : Ranks({.rank = rank, .count = std::ssize(job.offered)}), job_(&job) {}

  void sum(const at::Tensor& tensor) override { tensor.copy_(exchange(tensor).sum(0)); }

  // A real backend may leave anything with the other ranks.
  Wait reduce(const at::Tensor& tensor, int64_t to) override {
    // Autograd turns gradients off while it runs.
    ++(at::GradMode::is_enabled() ? sent_after_backward : sent_in_backward);
    return [this, tensor, to] { tensor.copy_(exchange(tensor).sum(0).mul(to == rank() ? 1 : NAN)); };
  }
  Wait broadcast(const at::Tensor& tensor, int64_t from) override {
    return [this, tensor, from] { tensor.copy_(exchange(tensor)[from]); };
  }

  int64_t add_to_counter(const std::string& name, int64_t amount) override {
    require(!job_->has_failed, "another rank failed");
    const std::scoped_lock lock(job_->mutex);
    return job_->counters.add_to_counter(name, amount);
  }

  int64_t sent_in_backward = 0;
  int64_t sent_after_backward = 0;

 private:
  at::Tensor exchange(const at::Tensor& own) {
    job_->offered[rank()] = own;
    job_->barrier.arrive_and_wait();
    require(!job_->has_failed, "another rank failed");
    at::Tensor all = at::stack(job_->offered);
    job_->barrier.arrive_and_wait();
    return all;
  }

  Job* job_;
};

inline void on_ranks(int64_t count, const std::function<void(ThreadRank&)>& work) {
  const int threads_before = ops::threads();
  ops::set_threads(1);
  ThreadRank::Job job(count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int64_t rank = 0; rank < count; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        ThreadRank ranks(job, rank);
        work(ranks);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
        job.has_failed = true;
        job.barrier.arrive_and_drop();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  ops::set_threads(threads_before);
}

}  // namespace depthroute::testing
