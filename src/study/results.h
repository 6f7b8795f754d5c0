#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "run/metrics.h"
#include "study/statistics.h"
#include "study/sweep.h"
#include "study/verdict.h"

namespace depthroute {

struct RunMeasures {
  std::vector<Validation> validations;  // the last is at the run's end
  double tokens_per_second = 0;
  std::optional<int64_t> peak_memory_bytes = {};

  const Validation& last() const { return validations.back(); }
};

struct SeedResult {
  int64_t seed = 0;
  Path folder;                          // relative to the study's
  std::optional<RunMeasures> measures;  // absent if the run diverged
  int64_t diverged_at = 0;
  // The settings that it was timed under; absent if they changed midway.
  std::optional<std::string> runtime = std::string();
};

struct ChosenRate {
  double rate = 0;
  bool is_at_edge = false;  // of those tried, so that a better one may lie beyond
};

struct VariantResult {
  std::string name;
  int64_t parameters = 0;
  int64_t cache_bytes_per_token = 0;
  int64_t steps = 0;
  int64_t tokens_per_step = 0;
  std::vector<SeedResult> runs = {};
  std::optional<ChosenRate> chosen_rate = {};

  int64_t tokens() const { return steps * tokens_per_step; }
};

// The baseline comes first, and all variants have the same seeds in the same order.
struct PointResults {
  Settings settings;
  std::vector<VariantResult> variants;
};

// All points have the same variants in the same order.
struct StudyResults {
  Path folder;
  std::vector<Axis> axes = {};
  std::optional<double> seconds = {};
  std::vector<PointResults> points = {};
  double margin = kDefaultMargin;
};

// One figure of a run, such as its loss in one domain.
using Measure = std::function<double(const RunMeasures&)>;
double final_loss(const RunMeasures& run);

// Of the runs that finished.
std::vector<double> measure_runs(const VariantResult& variant, const Measure& measure);
// The variant's minus the baseline's, at the seeds at which both finished.
std::vector<double> paired_differences(const VariantResult& variant, const VariantResult& baseline,
                                       const Measure& measure);

// The median ratio over the pairs that were timed under the same runtime.
std::optional<double> relative_speed(const VariantResult& variant, const VariantResult& baseline);

struct TrainingCost {
  double steps = 0;
  double seconds = 0;
};

// When the held-out loss first fell to `loss`, on a straight line between two validations. If the first validation is
// already there, it counts.
std::optional<TrainingCost> cost_to_reach(const RunMeasures& run, double loss);

// Fewer diverged runs, or as many and a lower mean loss.
bool is_better(const VariantResult& one, const VariantResult& other);

// The best seed of the best variant at any point.
std::optional<Path> best_run(const StudyResults& results);

// Points that differ only along one axis.
struct SweepSlice {
  Settings shared;
  std::vector<const PointResults*> points;
};

std::vector<SweepSlice> slices_along(const std::vector<PointResults>& points, const Axis& axis);

// If the rate is an axis: a point for each slice along it, with each variant at its own best rate. Otherwise none.
std::vector<PointResults> at_best_rates(const StudyResults& results);

// What results.json holds. The table, the CSV files and the report are all made from it.
Json to_json(const StudyResults& results);

}  // namespace depthroute
