#include "study/scaling.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace depthroute {
namespace {

constexpr size_t kLeastPoints = 3;

// One variant along a slice.
struct Series {
  std::vector<double> xs;
  std::vector<const VariantResult*> results;
};

Series series_of(SweepSlice slice, size_t index, bool over_parameters) {
  const auto x_of = [=](const PointResults* point) {
    const VariantResult& variant = point->variants[index];
    return static_cast<double>(over_parameters ? variant.parameters : variant.tokens());
  };
  std::ranges::stable_sort(slice.points, {}, x_of);
  Series series;
  for (const PointResults* point : slice.points) {
    series.xs.push_back(x_of(point));
    series.results.push_back(&point->variants[index]);
  }
  return series;
}

size_t count_distinct(const std::vector<double>& xs) { return std::set(xs.begin(), xs.end()).size(); }

// Nothing if one of the seed's runs diverged.
std::optional<std::vector<double>> losses_of_seed(const Series& series, size_t seed) {
  std::vector<double> losses;
  for (const VariantResult* result : series.results) {
    const std::optional<RunMeasures>& run = result->runs[seed].measures;
    if (!run) return std::nullopt;
    losses.push_back(final_loss(*run));
  }
  return losses;
}

std::optional<Saving> saving_of(const Series& variant, const Series& baseline) {
  if (count_distinct(variant.xs) < kLeastPoints) return std::nullopt;
  std::vector<double> log_ratios;
  for (size_t seed = 0; seed < variant.results.front()->runs.size(); ++seed) {
    const auto our_losses = losses_of_seed(variant, seed);
    const auto their_losses = losses_of_seed(baseline, seed);
    if (!our_losses || !their_losses) continue;
    const std::optional<PowerLaw> ours = fit_power_law(variant.xs, *our_losses);
    const std::optional<PowerLaw> theirs = fit_power_law(baseline.xs, *their_losses);
    // To leave such a seed out would keep only those that flatter the variant.
    if (!ours || !theirs) return std::nullopt;
    const double target = theirs->loss_at(baseline.xs.back());
    const std::optional<double> our_log = ours->log_x_at(target);
    const std::optional<double> their_log = theirs->log_x_at(target);
    if (!our_log || !their_log) return std::nullopt;
    log_ratios.push_back(*our_log - *their_log);
  }
  if (log_ratios.empty()) return std::nullopt;
  const bool lost_a_seed = log_ratios.size() < variant.results.front()->runs.size();
  const double needed = baseline.xs.back() * std::exp(mean_of(log_ratios));
  return Saving{{.by_seed = log_ratios, .objection = lost_a_seed ? "a seed diverged" : ""},
                needed < variant.xs.front() || needed > variant.xs.back()};
}

ScalingCurve mean_curve(const Series& series) {
  ScalingCurve curve{.name = series.results.front()->name};
  for (size_t index = 0; index < series.xs.size(); ++index) {
    const std::vector<double> losses = measure_runs(*series.results[index], final_loss);
    if (losses.empty()) continue;
    curve.xs.push_back(series.xs[index]);
    curve.losses.push_back(mean_of(losses));
  }
  if (count_distinct(curve.xs) >= kLeastPoints) curve.fit = fit_power_law(curve.xs, curve.losses);
  return curve;
}

std::optional<Scaling> fit_slice(const SweepSlice& slice, bool over_parameters) {
  const Series baseline = series_of(slice, 0, over_parameters);
  const bool other_is_fixed = count_distinct(series_of(slice, 0, !over_parameters).xs) == 1;
  if (!other_is_fixed || count_distinct(baseline.xs) < kLeastPoints) return std::nullopt;
  Scaling scaling{over_parameters ? "parameters" : "tokens", slice.shared, {mean_curve(baseline)}};
  for (size_t index = 1; index < slice.points.front()->variants.size(); ++index) {
    const Series series = series_of(slice, index, over_parameters);
    scaling.curves.emplace_back(mean_curve(series)).saving = saving_of(series, baseline);
  }
  return scaling;
}

}  // namespace

std::vector<Scaling> fit_scaling(const StudyResults& results) {
  const std::vector<PointResults> best = at_best_rates(results);
  std::vector<Scaling> fits;
  for (const Axis& axis : results.axes) {
    const bool is_size = axis.has("preset") || axis.has("layers") || axis.has("width") || axis.has("ffn");
    const bool is_budget = axis.has("tokens") || axis.has("steps") || axis.has("seconds");
    if (!is_size && !is_budget) continue;
    for (const SweepSlice& slice : slices_along(best.empty() ? results.points : best, axis)) {
      if (const std::optional<Scaling> fit = fit_slice(slice, is_size)) fits.push_back(*fit);
    }
  }
  return fits;
}

}  // namespace depthroute
