#include "study/comparison.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/progress.h"
#include "infer/footprint.h"
#include "run/branch.h"
#include "run/checkpoints.h"
#include "run/manifest.h"
#include "run/result.h"
#include "run/run.h"
#include "study/chains.h"
#include "study/results.h"
#include "study/results_csv.h"
#include "study/shared_runs.h"
#include "study/study_folder.h"

namespace depthroute {
namespace {

struct PlannedRun {
  const PlannedPoint* point;
  const PlannedRow* row;
  int64_t seed;

  Path folder() const { return point->run_folder(*row, seed); }
};

std::vector<PlannedRun> list_runs(const Study& study, const std::vector<PlannedPoint>& points) {
  std::vector<PlannedRun> runs;
  const int64_t first = points.front().rows.front().plan.settings.seed;
  for (int64_t seed = first; seed < first + study.seeds; ++seed) {
    for (const PlannedPoint& point : points) {
      for (const PlannedRow& row : point.rows) runs.push_back({&point, &row, seed});
    }
  }
  return runs;
}

std::vector<Json> describe_rows(const Study& study, const std::vector<PlannedPoint>& points, const Dataset& data) {
  std::vector<Json> descriptions;
  for (const PlannedPoint& point : points) {
    for (const PlannedRow& row : point.rows) {
      Json& description = descriptions.emplace_back(describe_run(row.plan, data));
      description["settings"]["seeds"] = study.seeds;
      description["folder"] = point.run_folder(row, row.plan.settings.seed).string();
    }
  }
  return descriptions;
}

void require_room(const std::vector<PlannedRun>& runs, const Path& study) {
  CheckpointSpace all;
  for (const PlannedRun& run : runs) {
    const RunPlan& plan = run.row->plan;
    const Path folder = study / run.folder();
    if (steps_behind(folder, plan.settings.schedule.steps) == plan.settings.schedule.steps) continue;
    const CheckpointSpace own = checkpoint_space(plan, folder);
    all = {.kept = all.kept + own.kept, .passing = std::max(all.passing, own.passing)};
  }
  require_free_space(all, study);
}

// Seed by seed, so that a drift in the machine's speed touches all variants alike. A chain is one rank's work.
void train_all(const Study& study, const std::vector<PlannedPoint>& points, const Dataset& data, const Path& out,
               Ranks& ranks) {
  const std::vector<Chain> chains = list_chains(points);
  std::vector<int64_t> runs_before = {0};
  for (const Chain& chain : chains) runs_before.push_back(runs_before.back() + std::ssize(chain));

  const auto train_chain = [&](int64_t index, Ranks& alone, const std::function<int()>& signal) {
    const auto [round, place] = std::div(index, std::ssize(chains));
    const int64_t seed = points.front().rows.front().plan.settings.seed + round;
    int64_t number = (round * runs_before.back()) + runs_before[place];
    std::vector<Path> earlier;
    for (const auto& [point, row] : chains[place]) {
      if (!earlier.empty() && signal() != 0) return;
      const std::string label = concat("run ", ++number, "/", study.seeds * runs_before.back());
      notify(concat(label, ": ", row->name, point->settings.empty() ? "" : " at ", format_settings(point->settings),
                    ", seed ", seed));
      const Path folder = out / point->run_folder(*row, seed);
      branch_run(earlier, row->plan.settings.schedule, folder);
      earlier.push_back(folder);
      if (read_divergence(folder)) continue;
      try {
        run_training(row->plan_of(seed), data, folder, label, alone, signal);
      } catch (const Diverged& diverged) {
        warn(diverged.what());
        write_divergence(folder, diverged.step());
      }
    }
  };
  share_runs(study.seeds * std::ssize(chains), out, ranks, train_chain);
}

SeedResult read_result(const PlannedRun& run, const Path& study) {
  SeedResult result{.seed = run.seed, .folder = run.folder(), .measures = std::nullopt};
  const Path folder = study / run.folder();
  if (const std::optional<int64_t> step = read_divergence(folder)) {
    result.diverged_at = *step;
    return result;
  }
  const RunSummary summary = summarize_run(run.row->plan, folder);
  const MetricsSummary& metrics = summary.metrics;
  if (!metrics.held_out_loss) fail(folder, " ended without a validation; remove it to train it again");
  result.measures = {metrics.validations, metrics.tokens_per_second, summary.peak_memory_bytes};
  result.runtime = summary.runtime;
  return result;
}

PointResults without_runs(const PlannedPoint& point) {
  PointResults results{point.settings, {}};
  for (const PlannedRow& row : point.rows) {
    const Footprint size = footprint(row.plan.model, row.plan.placement.dtype);
    results.variants.push_back({.name = row.name,
                                .parameters = size.parameters,
                                .cache_bytes_per_token = size.kv_bytes_per_token,
                                .steps = row.plan.settings.schedule.steps,
                                .tokens_per_step = row.plan.settings.tokens_per_step()});
  }
  return results;
}

StudyResults read_results(const Study& study, const std::vector<PlannedPoint>& points, const Path& folder) {
  StudyResults results{.folder = folder,
                       .axes = study.design.axes,
                       .seconds = points.front().rows.front().seconds,
                       .margin = study.margin};
  for (const PlannedPoint& point : points) {
    results.points.push_back(without_runs(point));
    if (point.rows.front().seconds != results.seconds) results.seconds.reset();
  }
  for (const PlannedRun& run : list_runs(study, points)) {
    PointResults& point = results.points[run.point - points.data()];
    point.variants[run.row - run.point->rows.data()].runs.push_back(read_result(run, folder));
  }
  return results;
}

}  // namespace

Json run_comparison(const Study& study, const Dataset& data, const Path& folder, Ranks& ranks) {
  std::vector<PlannedPoint> points = plan_points(study, folder);
  std::optional<StudyFolder> work;
  StepTimes times;
  if (ranks.is_first()) {
    times = work.emplace(folder, !study.design.axes.empty()).stored_times();
    make_ready(points, study, data, times);
  }
  if (ranks.count() > 1) {
    // The first rank's times decide everyone's steps.
    times = StepTimes(ranks.share(times.stored()));
    if (!ranks.is_first()) make_ready(points, study, data, times);
    require_ranks_agree(describe_rows(study, points, data), ranks);
  }
  if (work) {
    require_room(list_runs(study, points), folder);
    work->begin(points, data, times);
  }
  require_shared_folder(folder, ranks);
  train_all(study, points, data, folder, ranks);
  if (!work) return nullptr;

  Json results = to_json(read_results(study, points, folder));
  write_json_file(folder / "results.json", results);
  write_file_atomically(folder / "results.csv", variants_csv(results));
  write_file_atomically(folder / "runs.csv", runs_csv(results));
  return results;
}

int64_t steps_behind(const Path& folder, int64_t steps) {
  if (read_divergence(folder) || RunResult::read(folder)) return steps;
  const std::optional<Checkpoint> latest = latest_checkpoint(folder);
  return latest ? std::min(steps, latest->step) : 0;
}

}  // namespace depthroute
