#include "base/pipeline.h"

#include <numeric>
#include <optional>

#include "base/random.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

// Passes 0 to 499 through a pipeline in which one stage may fail.
std::vector<int> count_through(int threads, std::string_view failing_stage = {}) {
  const auto pass = [failing_stage](std::string_view stage, int job) {
    for (uint64_t turn = scramble(job) % 4; turn > 0; --turn) std::this_thread::yield();
    require(stage != failing_stage || job != 100, stage, " failed");
    return job;
  };
  int next = 0;
  std::vector<int> results;
  run_pipeline(
      threads, [&] { return next < 500 ? std::optional(pass("produce", next++)) : std::nullopt; },
      [&](int job) { return pass("transform", job); }, [&](int job) { results.push_back(pass("consume", job)); });
  return results;
}

TEST(Pipeline, KeepsTheOrderOnAnyNumberOfThreads) {
  std::vector<int> expected(500);
  std::iota(expected.begin(), expected.end(), 0);
  for (const int threads : {1, 2, 7}) EXPECT_EQ(count_through(threads), expected);
}

TEST(Pipeline, RethrowsAFailureOfAnyStage) {
  for (const std::string stage : {"produce", "transform", "consume"}) {
    EXPECT_THAT([&] { count_through(4, stage); }, testing::fails_with(stage + " failed"));
  }
}

}  // namespace
}  // namespace depthroute
