#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "study/statistics.h"

namespace depthroute {

struct RunMeasures {
  double held_out_loss = 0;
  double tokens_per_second = 0;
  int64_t peak_memory_bytes = 0;
};

struct SeedResult {
  int64_t seed = 0;
  Path folder;
  std::optional<RunMeasures> measures;  // absent if the run diverged
  int64_t diverged_at = 0;
  // The settings that it was timed under; absent if they changed midway.
  std::optional<std::string> runtime = std::string();
};

// Whether the speed and memory of two runs compare.
bool share_runtime(const SeedResult& one, const SeedResult& other);

struct VariantResult {
  std::string name;
  int64_t parameters = 0;
  std::vector<SeedResult> runs;
};

// The baseline comes first, and all variants have the same seeds in the same order.
struct StudyResults {
  int64_t steps = 0;
  int64_t tokens = 0;  // of each run
  std::vector<VariantResult> variants;
};

// Over the runs that finished: their mean loss, median speed and largest memory.
std::optional<RunMeasures> combine_runs(const VariantResult& variant);

struct PairedComparison {
  int64_t pairs = 0;
  Estimate difference;                   // held-out loss minus the baseline's
  std::optional<double> relative_speed;  // the median over the pairs that share a runtime

  // "better", "worse", "within noise", or "one seed" if there is no interval to tell by.
  std::string verdict() const;
};

// Over the seeds at which both runs finished.
std::optional<PairedComparison> compare_pairs(const VariantResult& variant, const VariantResult& baseline);

// The best seed of the variant with the lowest mean loss, among those with the fewest diverged runs.
std::optional<Path> best_run(const StudyResults& results);

}  // namespace depthroute
