#include "study/results_report.h"

#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr int64_t kFormatVersion = 1;

Json to_json(const std::optional<RunMeasures>& measures) {
  return {{"held_out_loss", measures ? Json(measures->held_out_loss) : Json()},
          {"tokens_per_second", measures ? Json(measures->tokens_per_second) : Json()},
          {"peak_memory_bytes", measures ? Json(measures->peak_memory_bytes) : Json()}};
}

Json to_json(const std::optional<PairedComparison>& paired) {
  Json interval;
  if (paired && paired->difference.margin) {
    const double mean = paired->difference.mean;
    interval = {mean - *paired->difference.margin, mean + *paired->difference.margin};
  }
  return {{"pairs", paired ? paired->pairs : 0},
          {"difference", paired ? Json(paired->difference.mean) : Json()},
          {"interval", interval},
          {"verdict", paired ? Json(paired->verdict()) : Json()},
          {"relative_speed", paired && paired->relative_speed ? Json(*paired->relative_speed) : Json()}};
}

Json to_json(const SeedResult& run) {
  Json json = {{"seed", run.seed}, {"run", run.folder.string()}};
  json.update(to_json(run.measures));
  json["diverged_at"] = run.measures ? Json() : Json(run.diverged_at);
  return json;
}

std::optional<PairedComparison> against_baseline(const VariantResult& variant, const StudyResults& results) {
  const VariantResult& baseline = results.variants.front();
  return &variant == &baseline ? std::nullopt : compare_pairs(variant, baseline);
}

std::string format_signed(double value) { return (value > 0 ? "+" : "") + format_fixed(value, 4); }

std::vector<std::string> table_row(const VariantResult& variant, const StudyResults& results) {
  const std::optional<RunMeasures> measures = combine_runs(variant);
  if (!measures) return {variant.name, "diverged", "-", "-", "-", "-", "-", format_count(variant.parameters)};
  const std::optional<PairedComparison> paired = against_baseline(variant, results);
  std::string difference = paired ? format_signed(paired->difference.mean) : "-";
  if (paired && paired->difference.margin) difference += " +/- " + format_fixed(*paired->difference.margin, 4);
  return {variant.name,
          format_fixed(measures->held_out_loss, 4),
          difference,
          paired ? paired->verdict() : "-",
          format_count(std::llround(measures->tokens_per_second)),
          paired && paired->relative_speed ? format_fixed(*paired->relative_speed, 2) + "x" : "-",
          format_bytes(measures->peak_memory_bytes),
          format_count(variant.parameters)};
}

std::string format_runtime_notes(const StudyResults& results) {
  const VariantResult& baseline = results.variants.front();
  std::string notes;
  for (const VariantResult& variant : results.variants) {
    if (&variant == &baseline) continue;
    std::vector<std::string> seeds;
    for (size_t index = 0; index < variant.runs.size(); ++index) {
      const SeedResult& ours = variant.runs[index];
      const SeedResult& theirs = baseline.runs.at(index);
      if (ours.measures && theirs.measures && !share_runtime(ours, theirs)) seeds.push_back(std::to_string(ours.seed));
    }
    if (seeds.empty()) continue;
    notes += concat(variant.name, " and the baseline ran under different runtime settings with seed ",
                    join(seeds, ", "), " (see their run.json).\n");
  }
  if (notes.empty()) return notes;
  return notes +
         "Such pairs give no speed ratio, and their tokens/s and peak memory do not compare; their losses do.\n";
}

std::string format_notes(const StudyResults& results) {
  const size_t seeds = results.variants.front().runs.size();
  std::string notes =
      concat("Each run trained on ", format_count(results.tokens), " tokens. Loss is in nats per token");
  notes += seeds == 1 ? ".\nOne seed cannot tell a difference from noise; add more with --seeds.\n"
                      : concat(", the mean of ", seeds, " paired seeds.\n",
                               "+/- is the 95% interval of the difference; one that includes 0 is within noise.\n");
  for (const VariantResult& variant : results.variants) {
    for (const SeedResult& run : variant.runs) {
      if (run.measures) continue;
      notes += concat(variant.name, " diverged at step ", run.diverged_at, " with seed ", run.seed,
                      "; the table leaves that run out.\n");
    }
  }
  notes += format_runtime_notes(results);
  if (const std::optional<Path> best = best_run(results)) notes += concat("Best run: ", *best, "\n");
  return notes;
}

}  // namespace

Json to_json(const StudyResults& results) {
  Json variants = Json::array();
  for (const VariantResult& variant : results.variants) {
    Json json = {{"variant", variant.name}, {"parameters", variant.parameters}};
    json.update(to_json(combine_runs(variant)));
    json.update(to_json(against_baseline(variant, results)));
    for (const SeedResult& run : variant.runs) json["runs"].push_back(to_json(run));
    variants.push_back(std::move(json));
  }
  const std::optional<Path> best = best_run(results);
  return {{"format_version", kFormatVersion},
          {"steps", results.steps},
          {"tokens", results.tokens},
          {"best_run", best ? Json(best->string()) : Json()},
          {"variants", variants}};
}

std::string format_results(const StudyResults& results) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(results.variants.size());
  for (const VariantResult& variant : results.variants) rows.push_back(table_row(variant, results));
  const std::vector<std::string> header = {"variant",  "held-out loss", "vs baseline", "verdict",
                                           "tokens/s", "speed",         "peak memory", "parameters"};
  return concat(format_table(header, rows), "\n", format_notes(results));
}

}  // namespace depthroute
