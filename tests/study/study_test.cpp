#include <set>

#include "model/presets.h"
#include "study/contenders.h"
#include "study/results_report.h"
#include "study/statistics.h"
#include "study/step_benchmark.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

using ::testing::HasSubstr;

constexpr double kDiverged = -1;

VariantResult variant_with(const std::string& name, const std::vector<double>& losses, double speed = 1000) {
  VariantResult variant{.name = name, .parameters = 10, .runs = {}};
  for (const double loss : losses) {
    const int64_t seed = std::ssize(variant.runs);
    SeedResult run{.seed = seed, .folder = concat(name, "/", seed), .measures = std::nullopt, .diverged_at = 7};
    if (loss != kDiverged) run.measures = RunMeasures{loss, speed, 1'000'000};
    variant.runs.push_back(run);
  }
  return variant;
}

TEST(Statistics, CriticalValuesMatchTheTables) {
  const std::vector<std::pair<int64_t, double>> known = {{1, 12.706205}, {2, 4.302653},   {3, 3.182446},
                                                         {4, 2.776445},  {5, 2.570582},   {10, 2.228139},
                                                         {30, 2.042272}, {100, 1.983972}, {1000, 1.962339}};
  for (const auto& [degrees, value] : known) EXPECT_NEAR(student_t_critical(0.95, degrees), value, 1e-6) << degrees;
  EXPECT_NEAR(student_t_critical(0.99, 7), 3.499483, 1e-6);
}

TEST(Statistics, IntervalOfAMean) {
  const Estimate estimate = estimate_mean({1, 2, 3, 4, 5});
  EXPECT_EQ(estimate.mean, 3);
  EXPECT_NEAR(estimate.margin.value(), 1.963243, 1e-6);
  EXPECT_FALSE(estimate_mean({1}).margin);
}

TEST(Results, PairingCancelsWhatSeedsShare) {
  const VariantResult baseline = variant_with("baseline", {3, 4, 5});
  const PairedComparison steady = compare_pairs(variant_with("a", {2.9, 3.91, 4.89}, 800), baseline).value();
  EXPECT_NEAR(steady.difference.mean, -0.1, 1e-12);
  EXPECT_EQ(steady.verdict(), "better");
  EXPECT_EQ(steady.relative_speed, 0.8);
  EXPECT_EQ(compare_pairs(variant_with("b", {3.1, 4.11, 5.09}), baseline).value().verdict(), "worse");
  EXPECT_EQ(compare_pairs(variant_with("c", {2.7, 4.1, 4.9}), baseline).value().verdict(), "within noise");
  EXPECT_EQ(compare_pairs(baseline, baseline).value().verdict(), "within noise");
}

TEST(Results, DivergedRunsAreReportedAndLeftOut) {
  const StudyResults results{.steps = 1,
                             .tokens = 1,
                             .variants = {variant_with("baseline", {4, 3.5}), variant_with("shaky", {kDiverged, 3}),
                                          variant_with("broken", {kDiverged, kDiverged})}};
  EXPECT_EQ(best_run(results), "baseline/1");
  const Json json = to_json(results);
  EXPECT_EQ(json["variants"][1]["pairs"], 1);
  EXPECT_EQ(json["variants"][1]["difference"], -0.5);
  EXPECT_TRUE(json["variants"][1]["interval"].is_null());
  EXPECT_TRUE(json["variants"][2]["held_out_loss"].is_null());
  EXPECT_THAT(format_results(results), HasSubstr("shaky diverged at step 7 with seed 0"));
}

TEST(Contenders, TheBaselineLeadsAndRepeatsCountOnce) {
  const std::vector<Contender> contenders = parse_contenders({"delta", "baseline", "delta"});
  ASSERT_EQ(contenders.size(), 2U);
  EXPECT_TRUE(contenders[0].variant.is_baseline());
  EXPECT_EQ(folder_name(contenders[1]), "delta");
}

TEST(Contenders, FolderNamesAreSafeAndDistinct) {
  const std::string long_name = "resformer:first=0." + std::string(300, '1');
  const std::vector<std::string> names = {
      "resformer:first=1e+2", "resformer:first=1E+2", "resformer:first=1.2", "../resformer", long_name,
      long_name + "2"};
  std::set<std::string> folders;
  for (const std::string& name : names) {
    const std::string folder = folder_name({name, {}});
    EXPECT_THAT(folder, ::testing::MatchesRegex("[a-z0-9_-]{1,80}"));
    folders.insert(folder);
  }
  EXPECT_EQ(folders.size(), names.size());
}

TEST(StepBenchmark, CountsTheHeadOnceAndTheEmbeddingNever) {
  ModelConfig model = find_preset("small").model;
  const double layer = (2 * 256 * 256) + (2 * 256 * 128) + (3 * 256 * 768) + (256 * 100);
  const double expected = 6 * ((12 * layer) + (4096 * 256));
  EXPECT_EQ(training_flops_per_token(model, 100), expected);
  model.tied = false;
  EXPECT_EQ(training_flops_per_token(model, 100), expected);
}

}  // namespace
}  // namespace depthroute
