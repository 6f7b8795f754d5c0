#include "study/study_plan.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "bench/contenders.h"

namespace depthroute {
namespace {

// An arm's own budget wins over its point's, and that over the study's.
std::optional<double> time_budget(const Study& study, const Settings& settings) {
  std::optional<double> seconds = study.seconds;
  for (const auto& [name, value] : settings) {
    if (name == "steps" || name == "tokens") seconds.reset();
    if (name != "seconds") continue;
    seconds = parse_real(value);
    require(seconds > 0, "seconds must be a positive number, not '", value, "'");
  }
  return seconds;
}

RunPlan resolve_arm(const Study& study, Settings settings, const Variant& variant, std::optional<int64_t> steps) {
  std::erase_if(settings, [&](const Setting& one) { return one.name == "seconds" || (steps && one.name == "steps"); });
  if (steps) settings.push_back({"steps", std::to_string(*steps)});
  RunPlan plan = study.resolve(settings);
  plan.model.variant = variant;
  // The loss at the end is what is compared, so that validation cannot be turned off.
  if (plan.settings.eval_every == 0) plan.settings.eval_every = plan.settings.schedule.steps;
  return plan;
}

Arm plan_arm(const Study& study, const Settings& point, const Candidate& candidate) {
  Arm arm{.name = candidate.name, .settings = point, .plan = {}, .seconds = std::nullopt};
  arm.settings.insert(arm.settings.end(), candidate.settings.begin(), candidate.settings.end());
  try {
    arm.seconds = time_budget(study, arm.settings);
    arm.plan =
        resolve_arm(study, arm.settings, candidate.variant, arm.seconds ? std::optional<int64_t>(1) : std::nullopt);
    validate(fit_to_length(arm.plan).model);
  } catch (const Error& error) {
    if (arm.settings.empty()) throw;
    fail(candidate.name, point.empty() ? "" : " at ", format_settings(point), ": ", error.what());
  }
  // A seed decides only the starting weights and the order of the rows.
  require(study.seeds == 1 || !arm.plan.from || arm.plan.settings.shuffle,
          "with --from and --no-shuffle every seed gives the same run, so ", study.seeds,
          " seeds would measure no noise; use --seeds 1, or shuffle");
  return arm;
}

// It is enough that a pattern fits one of the arms that have it.
void require_rates_fit(const PlannedPoint& point) {
  std::vector<ModelConfig> models;
  models.reserve(point.arms.size());
  for (const Arm& arm : point.arms) models.push_back(arm.plan.model);
  const Arm& baseline = point.arms.front();
  baseline.plan.settings.rates.require_fit(models);
  for (const Arm& arm : point.arms) {
    if (arm.settings != baseline.settings) arm.plan.settings.rates.require_fit(models);
  }
}

// All points start from the same model, so the first stands for them.
void retrofit_variants(std::vector<PlannedPoint>& points) {
  for (size_t index = 0; index < points.front().arms.size(); ++index) {
    const RunPlan& plan = points.front().arms[index].plan;
    const Variant variant = variant_to_train(plan, plan.model.variant);
    for (PlannedPoint& point : points) point.arms[index].plan.model.variant = variant;
    require_trainable(plan);
    try {
      starting_model(plan);
    } catch (const Error& error) {
      if (index > 0) throw;
      fail("compare always includes the baseline, which cannot start from this model: ", error.what());
    }
  }
}

void fill_times(PlannedPoint& point, const Study& study, StepTimes& times) {
  if (std::ranges::none_of(point.arms, [](const Arm& arm) { return arm.seconds.has_value(); })) return;
  std::vector<StepTimes::Entry> entries;
  entries.reserve(point.arms.size());
  for (const Arm& arm : point.arms) entries.push_back({fit_to_length(arm.plan), arm.settings});
  const std::vector<double> seconds = times.seconds_of(entries);
  for (size_t index = 0; index < seconds.size(); ++index) fill_time(point.arms[index], study, seconds[index]);
}

// Fitting reads all the data and may warn, so arms that differ only in their variant share it.
void fit_arms(PlannedPoint& point, const Dataset& data) {
  std::map<std::string, RunPlan> fitted;
  for (Arm& arm : point.arms) {
    const std::string key = concat(arm.plan.settings.schedule.steps, " ", format_settings(arm.settings));
    if (!fitted.contains(key)) fitted.emplace(key, fit_to_data(arm.plan, data));
    const Variant variant = arm.plan.model.variant;
    arm.plan = fitted.at(key);
    arm.plan.model.variant = variant;
  }
}

}  // namespace

RunPlan Arm::plan_of(int64_t seed) const {
  RunPlan seeded = plan;
  seeded.settings.seed = seed;
  return seeded;
}

Path PlannedPoint::folder() const {
  Settings sorted = settings;
  std::ranges::sort(sorted, {}, &Setting::name);
  return folder_name(format_settings(sorted));
}

Path PlannedPoint::run_folder(const Arm& arm, int64_t seed) const {
  return folder() / folder_name(arm.name) / concat("seed-", seed);
}

std::vector<PlannedPoint> plan_points(const Study& study) {
  std::vector<PlannedPoint> points;
  for (const Settings& settings : sweep_points(study.design.axes)) {
    PlannedPoint& point = points.emplace_back(PlannedPoint{settings, {}});
    for (const Candidate& candidate : study.design.candidates)
      point.arms.push_back(plan_arm(study, settings, candidate));
    // A retrofit may add tensors, so there the patterns have to wait for it.
    if (!point.arms.front().plan.from) require_rates_fit(point);
  }
  return points;
}

void fill_time(Arm& arm, const Study& study, double step_seconds) {
  if (!arm.seconds) return;
  const int64_t steps = std::llround(std::clamp(*arm.seconds / step_seconds, 1.0, 1e18));
  arm.plan = resolve_arm(study, arm.settings, arm.plan.model.variant, steps);
}

void make_ready(std::vector<PlannedPoint>& points, const Study& study, const Dataset& data, StepTimes& times) {
  const bool is_retrofit = points.front().arms.front().plan.from.has_value();
  if (is_retrofit) retrofit_variants(points);
  for (const PlannedPoint& point : points) {
    if (is_retrofit) require_rates_fit(point);
    for (const Arm& arm : point.arms) {
      require_trainable(arm.plan);
      if (arm.plan.settings.rates.count_trainable(arm.plan.model) > 0) continue;
      warn(concat("--freeze leaves ", arm.name,
                  " nothing to train: its loss is that of its starting weights, and its speed that of a forward pass"));
    }
  }
  for (PlannedPoint& point : points) {
    fill_times(point, study, times);
    fit_arms(point, data);
  }
}

int64_t validation_tokens(const TrainSettings& settings, const Dataset* data) {
  if (data == nullptr || !data->held_out) return settings.eval_tokens;
  return settings.eval_tokens == 0 ? data->held_out->size() : std::min(settings.eval_tokens, data->held_out->size());
}

int64_t validation_period(const TrainSettings& settings, const Dataset* data) {
  // A forward pass costs a third of a step.
  const int64_t affordable = (validation_tokens(settings, data) / 3 * 4 / settings.tokens_per_step()) + 1;
  return std::min(TrainSettings().eval_every, std::max((settings.schedule.steps + 9) / 10, affordable));
}

}  // namespace depthroute
