#include <algorithm>
#include <cmath>

#include "base/median.h"
#include "study/evidence.h"
#include "study/results.h"
#include "study/scaling.h"

namespace depthroute {
namespace {

constexpr int64_t kResultsVersion = 1;

// JSON has no infinity.
Json figure(std::optional<double> value) { return value && std::isfinite(*value) ? Json(*value) : Json(); }

Json median_or_null(const std::vector<double>& values) { return values.empty() ? Json() : Json(median(values)); }

// A variant beside its baseline, which for the baseline itself is no pair.
struct Pairing {
  const VariantResult& variant;
  const VariantResult& baseline;

  bool is_pair() const { return &variant != &baseline; }
};

Json loss_fields(const Pairing& pairing, const Measure& measure) {
  Json json = {{"held_out_loss", nullptr}, {"perplexity", nullptr}, {"pairs", 0},        {"difference", nullptr},
               {"interval", nullptr},      {"verdict", nullptr},    {"reason", nullptr}, {"seeds_needed", nullptr}};
  const std::vector<double> losses = measure_runs(pairing.variant, measure);
  if (losses.empty()) return json;
  const double loss = mean_of(losses);
  json.update({{"held_out_loss", loss}, {"perplexity", figure(std::exp(loss))}});
  const std::vector<double> differences = paired_differences(pairing.variant, pairing.baseline, measure);
  if (!pairing.is_pair() || differences.empty()) return json;
  json.update({{"pairs", differences.size()}, {"difference", mean_of(differences)}});
  return json;
}

double domain_mean_loss(const RunMeasures& run) {
  std::vector<double> losses;
  for (const auto& domain : run.last().domain_losses) losses.push_back(domain.second);
  return mean_of(losses);
}

Json domain_fields(const Pairing& pairing, const std::vector<std::string>& domains) {
  Json list = Json::array();
  for (size_t index = 0; index < domains.size(); ++index) {
    Json json = {{"name", domains[index]}};
    json.update(
        loss_fields(pairing, [index](const RunMeasures& run) { return run.last().domain_losses.at(index).second; }));
    list.push_back(std::move(json));
  }
  return {{"domains", list}, {"domain_mean", domains.empty() ? Json() : loss_fields(pairing, domain_mean_loss)}};
}

Json run_json(const Pairing& pairing, size_t index, const Path& study) {
  const SeedResult& run = pairing.variant.runs[index];
  const std::optional<RunMeasures>& ours = run.measures;
  const std::optional<RunMeasures>& theirs = pairing.baseline.runs.at(index).measures;
  std::optional<TrainingCost> cost;
  if (pairing.is_pair() && ours && theirs) cost = cost_to_reach(*ours, final_loss(*theirs));
  Json domains = ours ? Json::object() : Json();
  if (ours) {
    for (const auto& [name, loss] : ours->last().domain_losses) domains[name] = loss;
  }
  const auto step_tokens = static_cast<double>(pairing.variant.tokens_per_step);
  return {{"seed", run.seed},
          {"folder", run.folder.string()},
          {"run", (study / run.folder).string()},
          {"diverged_at", ours ? Json() : Json(run.diverged_at)},
          {"held_out_loss", ours ? Json(final_loss(*ours)) : Json()},
          {"domain_losses", domains},
          {"tokens_per_second", ours ? Json(ours->tokens_per_second) : Json()},
          {"seconds", ours ? Json(ours->last().seconds) : Json()},
          {"peak_memory_bytes", ours && ours->peak_memory_bytes ? Json(*ours->peak_memory_bytes) : Json()},
          {"tokens_to_baseline", cost ? Json(std::llround(cost->steps * step_tokens)) : Json()},
          {"seconds_to_baseline", cost ? Json(cost->seconds) : Json()}};
}

std::vector<double> figures_of(const Json& runs, const char* key) {
  std::vector<double> values;
  for (const Json& run : runs) {
    if (!run.at(key).is_null()) values.push_back(run.at(key).get<double>());
  }
  return values;
}

Json cost_fields(const Pairing& pairing, const Json& runs, size_t pairs) {
  const std::vector<double> peaks = figures_of(runs, "peak_memory_bytes");
  const std::vector<double> tokens = figures_of(runs, "tokens_to_baseline");
  // A mean over only the seeds that got there would flatter the variant.
  const bool all_reached = pairs > 0 && tokens.size() == pairs;
  return {{"tokens_per_second", median_or_null(figures_of(runs, "tokens_per_second"))},
          {"seconds", median_or_null(figures_of(runs, "seconds"))},
          {"relative_speed", pairing.is_pair() ? figure(relative_speed(pairing.variant, pairing.baseline)) : Json()},
          {"peak_memory_bytes", peaks.empty() ? Json() : Json(std::llround(std::ranges::max(peaks)))},
          {"tokens_to_baseline", all_reached ? Json(std::llround(mean_of(tokens))) : Json()},
          {"seconds_to_baseline", all_reached ? Json(mean_of(figures_of(runs, "seconds_to_baseline"))) : Json()}};
}

// All runs validate on the same data.
std::vector<std::string> domain_names(const StudyResults& results) {
  for (const PointResults& point : results.points) {
    for (const VariantResult& variant : point.variants) {
      const auto run =
          std::ranges::find_if(variant.runs, [](const SeedResult& one) { return one.measures.has_value(); });
      if (run == variant.runs.end()) continue;
      std::vector<std::string> names;
      for (const auto& domain : run->measures->last().domain_losses) names.push_back(domain.first);
      return names;
    }
  }
  return {};
}

Json rows_json(const std::vector<PointResults>& points, const StudyResults& results) {
  const std::vector<std::string> domains = domain_names(results);
  Json rows = Json::array();
  for (const PointResults& point : points) {
    for (const VariantResult& variant : point.variants) {
      const Pairing pairing{variant, point.variants.front()};
      Json row = {{"variant", variant.name}, {"point", settings_json(point.settings)}};
      if (variant.chosen_rate) {
        row.update({{"lr", variant.chosen_rate->rate}, {"lr_at_edge", variant.chosen_rate->is_at_edge}});
      }
      row.update({{"parameters", variant.parameters},
                  {"cache_bytes_per_token", variant.cache_bytes_per_token},
                  {"steps", variant.steps},
                  {"tokens", variant.tokens()}});
      row.update(loss_fields(pairing, final_loss));
      row["counts_text"] = nullptr;
      row.update(domain_fields(pairing, domains));
      Json runs = Json::array();
      for (size_t index = 0; index < variant.runs.size(); ++index)
        runs.push_back(run_json(pairing, index, results.folder));
      row.update(cost_fields(pairing, runs, row["pairs"].get<size_t>()));
      row["runs"] = std::move(runs);
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

// `ratio` is the verdict on its saving, if it has one.
Json curve_json(const ScalingCurve& curve, const Verdict* ratio) {
  Json json = {{"variant", curve.name},  {"x", curve.xs},      {"held_out_loss", curve.losses},
               {"fit", nullptr},         {"pairs", 0},         {"saved", nullptr},
               {"interval", nullptr},    {"verdict", nullptr}, {"reason", nullptr},
               {"extrapolated", nullptr}};
  if (const std::optional<PowerLaw>& fit = curve.fit) {
    json["fit"] = {{"floor", fit->floor}, {"coefficient", fit->coefficient}, {"exponent", fit->exponent}};
  }
  if (!curve.saving) return json;
  const auto saved = [ratio](double offset) { return figure(1 - std::exp(ratio->mean + offset)); };
  json.update({{"pairs", curve.saving->log_ratio.by_seed.size()},
               {"saved", saved(0)},
               {"verdict", ratio->name},
               {"reason", ratio->reason.empty() ? Json() : Json(ratio->reason)},
               {"extrapolated", curve.saving->is_extrapolated}});
  if (const std::optional<double> half = ratio->half_width; half && !saved(*half).is_null()) {
    json["interval"] = {saved(*half), saved(-*half)};
  }
  return json;
}

Json scaling_json(const StudyResults& results) {
  const std::vector<Scaling> all = fit_scaling(results);
  Json list = Json::array();
  for (const Scaling& scaling : all) {
    std::vector<Difference> ratios;
    for (const ScalingCurve& curve : scaling.curves) {
      if (curve.saving) ratios.push_back(curve.saving->log_ratio);
    }
    // A saving of a thousandth is rounding, whatever the margin in nats.
    const std::vector<Verdict> verdicts =
        judge(ratios, std::ssize(all) * (std::ssize(scaling.curves) - 1), kDefaultMargin);
    const Verdict* next = verdicts.data();
    Json json = {{"over", scaling.over}, {"point", settings_json(scaling.shared)}};
    for (const ScalingCurve& curve : scaling.curves)
      json["curves"].push_back(curve_json(curve, curve.saving ? next++ : nullptr));
    list.push_back(std::move(json));
  }
  return list;
}

Json shared_by_all(const Json& rows, const char* key) {
  const Json& first = rows.front().at(key);
  return std::all_of(rows.begin(), rows.end(), [&](const Json& row) { return row.at(key) == first; }) ? first : Json();
}

}  // namespace

Json to_json(const StudyResults& results) {
  const Json rows = rows_json(results.points, results);
  Json seeds = Json::array();
  for (const SeedResult& run : results.points.front().variants.front().runs) seeds.push_back(run.seed);
  Json sweep = Json::array();
  for (const Setting& setting : results.points.front().settings) sweep.push_back(setting.name);
  const std::optional<Path> best = best_run(results);
  Json json = {{"format_version", kResultsVersion},
               {"seeds", seeds},
               {"steps", shared_by_all(rows, "steps")},
               {"tokens", shared_by_all(rows, "tokens")},
               {"seconds", figure(results.seconds)},
               {"sweep", sweep},
               {"best_run", best ? Json(best->string()) : Json()},
               {"variants", rows},
               {"best_rates", rows_json(at_best_rates(results), results)},
               {"scaling", scaling_json(results)}};
  judge_results(json, results.folder, results.margin);
  return json;
}

}  // namespace depthroute
