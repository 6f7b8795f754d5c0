#include "train/schedule.h"

#include "base/median.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

TEST(Schedule, WarmsUpLinearlyToThePeak) {
  const Schedule schedule{.steps = 100, .warmup = 4, .peak = 2};
  EXPECT_DOUBLE_EQ(schedule.rate_at(1), 0.5);
  EXPECT_DOUBLE_EQ(schedule.rate_at(4), 2);
  EXPECT_DOUBLE_EQ(schedule.rate_at(5), 2);
}

TEST(Schedule, DecaysToTheFinalRatioAtTheLastStep) {
  Schedule schedule{.steps = 6, .warmup = 2, .peak = 1, .final_ratio = 0.2};
  EXPECT_NEAR(schedule.rate_at(4), 0.8, 1e-12);
  EXPECT_NEAR(schedule.rate_at(5), 0.4, 1e-12);
  EXPECT_NEAR(schedule.rate_at(6), 0.2, 1e-12);
  schedule.decay = Decay::linear;
  EXPECT_NEAR(schedule.rate_at(4), 1 - (0.8 / 3), 1e-12);
  EXPECT_NEAR(schedule.rate_at(6), 0.2, 1e-12);
  schedule.decay = Decay::constant;
  EXPECT_EQ(schedule.rate_at(6), 1);
}

TEST(Schedule, ALoneStepTakesThePeak) { EXPECT_EQ((Schedule{.steps = 1, .peak = 3}.rate_at(1)), 3); }

TEST(Median, OfOddAndEvenCounts) {
  EXPECT_EQ(median({9, 1, 2}), 2);
  EXPECT_EQ(median({9, 1, 2, 4}), 3);
}

}  // namespace
}  // namespace depthroute
