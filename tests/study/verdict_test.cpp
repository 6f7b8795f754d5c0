#include "study/verdict.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <iostream>
#include <random>

namespace depthroute {
namespace {

struct Simulation {
  std::vector<double> deviations = {};  // of the first rows, from the baseline on; the others have 1
  double gain = 0;                      // of the last row
  int64_t variants = 9;
  int64_t seeds = 3;

  // The share of studies in which the last row is better, or without a gain, in which any row has a verdict.
  double share() const {
    constexpr int kStudies = 4000;
    std::mt19937_64 engine(0);  // NOLINT(bugprone-random-generator-seed): the same studies every time
    std::normal_distribution<double> normal;
    const auto run = [&](int64_t row) { return normal(engine) * (row < std::ssize(deviations) ? deviations[row] : 1); };
    int count = 0;
    for (int study = 0; study < kStudies; ++study) {
      std::vector<Difference> rows(variants);
      for (int64_t seed = 0; seed < seeds; ++seed) {
        const double baseline = run(0);
        for (int64_t row = 1; row <= variants; ++row)
          rows[row - 1].by_seed.push_back(run(row) - baseline - (row == variants ? gain : 0));
      }
      const std::vector<Verdict> verdicts = judge(rows, variants, kDefaultMargin);
      const auto decides = [](const Verdict& one) { return one.name == "better" || one.name == "worse"; };
      count += (gain > 0 ? verdicts.back().name == "better" : std::ranges::any_of(verdicts, decides)) ? 1 : 0;
    }
    const double share = static_cast<double>(count) / kStudies;
    std::cout << share << '\n';
    return share;
  }
};

TEST(Verdicts, AreRarelyFalse) {
  EXPECT_LE(Simulation{}.share(), 0.05);
  EXPECT_LE((Simulation{.variants = 4, .seeds = 2}.share()), 0.05);
  EXPECT_LE(Simulation{.seeds = 8}.share(), 0.05);
}

TEST(Verdicts, AreRarelyFalseBesideANoisyRow) {
  EXPECT_LE(Simulation{{3}}.share(), 0.08);
  EXPECT_LE((Simulation{{1, 3}}.share()), 0.08);
  EXPECT_LE((Simulation{{1, 100}}.share()), 0.08);
}

TEST(Verdicts, FindAGainOfFourDeviations) {
  EXPECT_GE(Simulation{.gain = 4}.share(), 0.65);
  // A very noisy row must not hide the others' gains.
  EXPECT_GE((Simulation{{1, 100}, 4}.share()), 0.5);
}

TEST(Verdicts, ALoneRowGetsThePairedInterval) {
  EXPECT_NEAR(judge({{{1, 2, 3, 4, 5}}}, 1, 0).front().half_width.value(), 1.963243, 1e-6);
}

TEST(Verdicts, TwinsOfTheBaselineLendNoFalseCalm) {
  const Difference noisy = {{0.1, 0.2, 0.15}};
  const Difference twin = {{1e-8, -2e-8, 3e-8}};
  EXPECT_EQ(judge({twin, twin, twin, noisy}, 4, 0).back().half_width, judge({noisy}, 4, 0).back().half_width);
}

TEST(Verdicts, RespectTheMarginAndAllNoise) {
  const auto name = [](const Difference& row) { return judge({row}, 1, 0.01).front().name; };
  const std::vector<double> steady = {-0.1, -0.101, -0.099};
  EXPECT_EQ(name({steady}), "better");
  EXPECT_EQ(name({.by_seed = steady, .of_text = {0.01, 31}}), "within noise");
  EXPECT_EQ(name({.by_seed = steady, .bias = 0.1}), "within noise");
  EXPECT_EQ(name({.by_seed = steady, .objection = "any"}), "withheld");
  EXPECT_EQ(name({{0.005, 0.0051, 0.0049}}), "equivalent");
  EXPECT_EQ(name({{0.009, 0.008, 0.01}}), "withheld");
  EXPECT_EQ(name({{0.5}}), "one seed");
}

TEST(Verdicts, SayHowManySeedsWouldSettleThem) {
  // With a deviation of 1 and a mean of 1, t/√n is 1.05 at six seeds and 0.92 at seven.
  EXPECT_EQ(judge({{{0, 1, 2}}}, 1, 0).front().seeds_needed, 7);
  EXPECT_FALSE(judge({{.by_seed = {0, 1, 2}, .of_text = {1, 31}}}, 1, 0).front().seeds_needed);
}

}  // namespace
}  // namespace depthroute
