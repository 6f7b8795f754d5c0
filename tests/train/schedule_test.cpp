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

TEST(Schedule, UnderWsdALongerRunHasTheSameRatesUpToTheDecay) {
  for (const double fraction : {0.0, 0.01, 0.2, 0.5, 1.0}) {
    for (int64_t steps = 1; steps < 40; ++steps) {
      const Schedule shorter{.steps = steps, .warmup = 5, .peak = 1, .decay = Decay::wsd, .decay_fraction = fraction};
      Schedule longer = shorter;
      ++longer.steps;
      EXPECT_LE(shorter.branch_step(), longer.branch_step());
      for (int64_t step = 1; step <= shorter.branch_step(); ++step)
        EXPECT_EQ(shorter.rate_at(step), longer.rate_at(step));
      EXPECT_DOUBLE_EQ(shorter.rate_at(steps), fraction > 0 ? 0.1 : std::min(steps / 5.0, 1.0));
    }
  }
}

TEST(Schedule, ALoneStepTakesThePeak) { EXPECT_EQ((Schedule{.steps = 1, .peak = 3}.rate_at(1)), 3); }

TEST(Median, OfOddAndEvenCounts) {
  EXPECT_EQ(median({9, 1, 2}), 2);
  EXPECT_EQ(median({9, 1, 2, 4}), 3);
}

}  // namespace
}  // namespace depthroute
