#include "study/results.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "train/median.h"

namespace depthroute {

bool share_runtime(const SeedResult& one, const SeedResult& other) {
  return one.runtime.has_value() && one.runtime == other.runtime;
}

std::optional<RunMeasures> combine_runs(const VariantResult& variant) {
  std::vector<double> losses;
  std::vector<double> speeds;
  int64_t peak = 0;
  for (const SeedResult& run : variant.runs) {
    if (!run.measures) continue;
    losses.push_back(run.measures->held_out_loss);
    speeds.push_back(run.measures->tokens_per_second);
    peak = std::max(peak, run.measures->peak_memory_bytes);
  }
  if (losses.empty()) return std::nullopt;
  return RunMeasures{estimate_mean(losses).mean, median(speeds), peak};
}

std::string PairedComparison::verdict() const {
  if (!difference.margin) return "one seed";
  if (std::abs(difference.mean) <= *difference.margin) return "within noise";
  return difference.mean < 0 ? "better" : "worse";
}

std::optional<PairedComparison> compare_pairs(const VariantResult& variant, const VariantResult& baseline) {
  std::vector<double> differences;
  std::vector<double> ratios;
  for (size_t index = 0; index < variant.runs.size(); ++index) {
    const std::optional<RunMeasures>& ours = variant.runs[index].measures;
    const std::optional<RunMeasures>& theirs = baseline.runs.at(index).measures;
    if (!ours || !theirs) continue;
    differences.push_back(ours->held_out_loss - theirs->held_out_loss);
    if (!share_runtime(variant.runs[index], baseline.runs[index])) continue;
    ratios.push_back(ours->tokens_per_second / theirs->tokens_per_second);
  }
  if (differences.empty()) return std::nullopt;
  PairedComparison paired{std::ssize(differences), estimate_mean(differences), std::nullopt};
  if (!ratios.empty()) paired.relative_speed = median(ratios);
  return paired;
}

std::optional<Path> best_run(const StudyResults& results) {
  std::optional<Path> best;
  std::tuple<int64_t, double, double> best_rank;
  for (const VariantResult& variant : results.variants) {
    const std::optional<RunMeasures> combined = combine_runs(variant);
    const int64_t diverged = std::ranges::count_if(variant.runs, [](const SeedResult& run) { return !run.measures; });
    for (const SeedResult& run : variant.runs) {
      if (!combined || !run.measures) continue;
      const std::tuple rank(diverged, combined->held_out_loss, run.measures->held_out_loss);
      if (best && rank >= best_rank) continue;
      best = run.folder;
      best_rank = rank;
    }
  }
  return best;
}

}  // namespace depthroute
