#include "study/runner.h"

#include <algorithm>
#include <optional>
#include <random>
#include <set>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "run/branch.h"
#include "run/checkpoints.h"
#include "run/interrupt.h"
#include "run/result.h"
#include "run/run.h"
#include "study/chains.h"
#include "study/stored_results.h"

namespace depthroute {
namespace {

// A row that is tuned to the rate which another spells out has the same runs.
std::vector<PlannedRun> without_repeats(std::vector<PlannedRun> runs) {
  std::set<Path> seen;
  std::erase_if(runs, [&seen](const PlannedRun& run) { return !seen.insert(run.folder()).second; });
  return runs;
}

}  // namespace

Runner::Runner(const Dataset& data, Path folder, Ranks& ranks)
    : data_(&data), folder_(std::move(folder)), ranks_(&ranks) {
  if (ranks.count() == 1) return;
  const Path mark = folder_ / ".ranks";
  const std::string word = ranks.share(std::to_string(std::random_device()())).get<std::string>();
  if (ranks.is_first()) write_file_atomically(mark, word);
  ranks.meet();
  std::error_code ignored;
  const bool is_seen = std::filesystem::exists(mark, ignored) && read_file(mark, 100) == word;
  const int64_t stranger = ranks.largest(is_seen ? 0 : ranks.rank());
  if (ranks.is_first()) std::filesystem::remove(mark, ignored);
  ranks.meet();
  require(stranger == 0, "rank ", stranger,
          " does not see rank 0's --out; compare needs a folder that all ranks share");
}

// A chain is one rank's work.
void Runner::train(const std::vector<PlannedRun>& runs, const std::string& noun) {
  if (ranks_->is_first()) require_room(runs, folder_);
  const std::vector<Chain> chains = list_chains(without_repeats(runs));
  std::vector<int64_t> runs_before = {0};
  for (const Chain& chain : chains) runs_before.push_back(runs_before.back() + std::ssize(chain));

  share_out(std::ssize(chains), [&](int64_t index, Ranks& alone, const std::function<int()>& signal) {
    int64_t number = runs_before[index];
    std::vector<Path> earlier;
    for (const PlannedRun& run : chains[index]) {
      if (!earlier.empty() && signal() != 0) return;
      const RunPlan plan = run.plan();
      const std::string label = concat(noun, " ", ++number, "/", runs_before.back());
      notify(concat(label, ": ", plan.title));
      const Path folder = folder_ / run.folder();
      branch_run(earlier, plan.settings.schedule, folder);
      earlier.push_back(folder);
      if (read_divergence(folder)) continue;
      try {
        run_training(plan, *data_, folder, label, alone, signal);
      } catch (const Diverged& diverged) {
        warn(diverged.what());
        write_divergence(folder, diverged.step());
      }
    }
  });
}

void Runner::share_out(int64_t count, const TrainOne& train) {
  const InterruptGuard guard;
  Ranks& ranks = *ranks_;
  const auto stop_on = [this](int received) {
    if (received != 0) throw Interrupted(received, concat("stopped and saved ", folder_, "; the same command resumes"));
  };
  if (ranks.count() == 1) {
    for (int64_t index = 0; index < count; ++index) {
      train(index, ranks, InterruptGuard::received);
      stop_on(InterruptGuard::received());
    }
    return;
  }
  const auto signal = [&ranks] {
    const int own = InterruptGuard::received();
    const bool tells = own != 0 && ranks.add_to_counter("signals", 1) == 1;
    const auto first = static_cast<int>(ranks.add_to_counter("first signal", tells ? own : 0));
    return own != 0 ? own : first;
  };
  const std::string taken = concat("later runs of batch ", batches_++);
  LoneRank alone(std::min(count, ranks.local_count()));
  try {
    // Each starts on the run of its own number, so that the first has something to show.
    for (int64_t index = ranks.rank(); index < count && signal() == 0;
         index = ranks.count() + ranks.add_to_counter(taken, 1) - 1) {
      train(index, alone, signal);
    }
  } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): all ranks throw it below, once each has saved
  }
  ranks.meet(signal);
  stop_on(static_cast<int>(ranks.largest(signal())));
}

Json Runner::decide(const std::function<Json()>& decide) {
  return ranks_->share(ranks_->is_first() ? decide() : Json());
}

SeedResult Runner::result_of(const PlannedRun& run) const {
  SeedResult result{.seed = run.seed, .folder = run.folder(), .measures = std::nullopt};
  if (const auto timed = run.row->timed.find(run.seed); timed != run.row->timed.end()) {
    result.step_seconds = timed->second.step_seconds;
  }
  const Path folder = folder_ / run.folder();
  if (const std::optional<int64_t> step = read_divergence(folder)) {
    result.diverged_at = *step;
    return result;
  }
  const RunSummary summary = summarize_run(run.plan(), folder);
  const MetricsSummary& metrics = summary.metrics;
  if (!metrics.held_out_loss) fail(folder, " ended without a validation; remove it to train it again");
  result.measures = RunMeasures{metrics.validations, metrics.tokens_per_second, summary.peak_memory_bytes};
  add_evidence(result, folder_, run.row->seconds.has_value());
  return result;
}

void require_room(const std::vector<PlannedRun>& runs, const Path& study) {
  CheckpointSpace all;
  for (const PlannedRun& run : runs) {
    const RunPlan plan = run.plan();
    const Path folder = study / run.folder();
    if (steps_behind(folder, plan.settings.schedule.steps) == plan.settings.schedule.steps) continue;
    const CheckpointSpace own = checkpoint_space(plan, folder);
    all = {.kept = all.kept + own.kept, .passing = std::max(all.passing, own.passing)};
  }
  require_free_space(all, study);
}

int64_t steps_behind(const Path& folder, int64_t steps) {
  if (read_divergence(folder) || RunResult::read(folder)) return steps;
  const std::optional<Checkpoint> latest = latest_checkpoint(folder);
  return latest ? std::min(steps, latest->step) : 0;
}

}  // namespace depthroute
