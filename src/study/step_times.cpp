#include "study/step_times.h"

#include <algorithm>

#include "base/error.h"
#include "base/median.h"
#include "base/progress.h"
#include "bench/step_benchmark.h"
#include "study/timing_key.h"
#include "train/trainer.h"

namespace depthroute {
namespace {

constexpr int kTimingRounds = 5;
constexpr double kTurnSeconds = 0.2;
constexpr size_t kMostStepsInTurn = 20;

double time_turn(RunPlan plan) {
  // Weights that stay as they are cannot blow up, and the work is the same.
  plan.settings.schedule.peak = 0;
  plan.settings.rates.pathway_peak.reset();
  Trainer trainer = trainer_to_time(plan);
  const at::Tensor rows = random_rows(plan, /*seed=*/0);
  const auto time_step = [&] {
    const Stopwatch stopwatch;
    try {
      trainer.step(rows);
    } catch (const Diverged&) {  // NOLINT(bugprone-empty-catch): its run will report that
    }
    return stopwatch.seconds();
  };
  time_step();  // faults the pages in
  std::vector<double> seconds;
  const Stopwatch turn;
  while (seconds.empty() || (turn.seconds() < kTurnSeconds && seconds.size() < kMostStepsInTurn)) {
    seconds.push_back(time_step());
  }
  return median(seconds);
}

std::vector<double> look_up_or_time(const std::vector<StepTimes::Entry>& entries, Json& times) {
  const JsonFields known(times, "the study's step_seconds");
  std::vector<std::string> keys;
  std::vector<RunPlan> plans;
  for (const StepTimes::Entry& entry : entries) {
    if (!keys.empty() && (known.has(entry.key) || std::ranges::count(keys, entry.key) > 0)) continue;
    keys.push_back(entry.key);
    plans.push_back(entry.plan);
  }
  if (keys.size() > 1 || !known.has(keys.front())) {
    const std::vector<double> measured = time_steps(plans, kTimingRounds);
    const double drift = known.get_or(keys.front(), measured.front()) / measured.front();
    for (size_t index = 0; index < keys.size(); ++index) {
      if (!known.has(keys[index])) times[keys[index]] = measured[index] * drift;
    }
  }
  std::vector<double> seconds(entries.size());
  std::ranges::transform(entries, seconds.begin(), [&known](const auto& one) { return known.get<double>(one.key); });
  return seconds;
}

}  // namespace

std::vector<double> time_steps(const std::vector<RunPlan>& plans, int rounds) {
  Progress progress("timing", rounds * std::ssize(plans));
  std::vector<std::vector<double>> turns(plans.size());
  int64_t done = 0;
  for (int round = 0; round < rounds; ++round) {
    for (size_t index = 0; index < plans.size(); ++index) {
      turns[index].push_back(time_turn(plans[index]));
      progress.update(++done, plans[index].model.variant.short_name());
    }
  }
  std::vector<double> seconds(plans.size());
  std::ranges::transform(turns, seconds.begin(), median);
  return seconds;
}

StepTimes::StepTimes(const Json& runtime)
    : first_(runtime.value("step_seconds", Json::object())),
      by_seed_(runtime.value("step_seconds_by_seed", Json::object())) {}

Json StepTimes::stored() const {
  Json runtime = Json::object();
  if (!first_.empty()) runtime["step_seconds"] = first_;
  if (!by_seed_.empty()) runtime["step_seconds_by_seed"] = by_seed_;
  return runtime;
}

std::string StepTimes::key_of(const RunPlan& plan, const Settings& overrides) const {
  return timing_key(plan, overrides, first_);
}

std::vector<double> StepTimes::seconds_of(const std::vector<Entry>& entries) {
  return look_up_or_time(entries, first_);
}

std::vector<double> StepTimes::seconds_at_seed(const std::vector<Entry>& entries, int64_t seed) {
  const std::string name = std::to_string(seed);
  const JsonFields seeds(by_seed_, "the study's step_seconds_by_seed");
  Json times = seeds.has(name) ? seeds.raw(name) : Json::object();
  for (const Entry& entry : entries) {
    const std::string& key = entry.key;
    if (entry.takes_first_timing && !JsonFields(times, seeds.origin()).has(key)) times[key] = first_.at(key);
  }
  std::vector<double> seconds = look_up_or_time(entries, times);
  by_seed_[name] = times;
  return seconds;
}

}  // namespace depthroute
