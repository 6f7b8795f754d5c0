#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "bench/generation_benchmark.h"
#include "ops/runtime.h"

namespace depthroute {
namespace {

double bandwidth_share(const GenerationBenchmark& benchmark, const GenerationMeasurement& measured,
                       const ops::MachinePeaks& peaks) {
  const double steps_per_second = measured.decode.speed.tokens_per_second / static_cast<double>(benchmark.batch);
  return steps_per_second * static_cast<double>(measured.bytes_per_step) / peaks.bytes_per_second;
}

Json phase_json(const PhaseMeasurement& phase, bool with_profile) {
  Json json = to_json(phase.speed);
  if (with_profile) json["profile"] = to_json(phase.profile);
  return json;
}

std::string format_ratio(int64_t bytes, int64_t baseline_bytes) {
  if (baseline_bytes == 0) return "";
  return format_fixed(static_cast<double>(bytes) / static_cast<double>(baseline_bytes), 3) + "x";
}

std::string format_speeds(const GenerationBenchmark& benchmark, const GenerationResults& results) {
  std::vector<std::vector<std::string>> rows;
  for (const GenerationMeasurement& measured : results.measurements) {
    std::vector<std::string>& row = rows.emplace_back(1, measured.name);
    for (const Speed& speed : {measured.prefill.speed, measured.decode.speed}) {
      row.insert(row.end(), {speed.format_median(), speed.format_range(), speed.format_relative()});
    }
    row.push_back(format_bytes(measured.bytes_per_step));
    row.push_back(results.peaks ? format_percent(bandwidth_share(benchmark, measured, *results.peaks)) : "");
  }
  return format_table({"variant", "prefill tokens/s", "range", "speed", "decode tokens/s", "range", "speed",
                       "read per step", "of limit"},
                      rows);
}

std::string format_caches(const GenerationResults& results) {
  const GenerationMeasurement& baseline = results.measurements.front();
  std::vector<std::vector<std::string>> rows;
  rows.reserve(results.measurements.size());
  for (const GenerationMeasurement& measured : results.measurements) {
    rows.push_back({measured.name, format_bytes(measured.cache_bytes),
                    format_ratio(measured.cache_bytes, baseline.cache_bytes),
                    format_bytes(measured.resident_cache_bytes),
                    format_ratio(measured.resident_cache_bytes, baseline.resident_cache_bytes)});
  }
  return format_table({"variant", "prompt's cache", "size", "resident", "size"}, rows);
}

}  // namespace

Json to_json(const GenerationBenchmark& benchmark, const GenerationResults& results) {
  Json json = describe_runtime(benchmark.placement);
  json.update({{"batch", benchmark.batch},
               {"prompt_tokens", benchmark.prompt_tokens},
               {"new_tokens", benchmark.new_tokens},
               {"rounds", benchmark.rounds}});
  for (const GenerationMeasurement& measured : results.measurements) {
    Json entry = {{"variant", measured.name},
                  {"parameters", measured.parameters},
                  {"prefill", phase_json(measured.prefill, benchmark.profile)},
                  {"decode", phase_json(measured.decode, benchmark.profile)},
                  {"cache_bytes", measured.cache_bytes}};
    entry["decode"]["bytes_per_step"] = measured.bytes_per_step;
    if (results.peaks) {
      entry["decode"]["bandwidth_share"] = bandwidth_share(benchmark, measured, *results.peaks);
      entry["resident_cache_bytes"] = measured.resident_cache_bytes;
    }
    json["variants"].push_back(std::move(entry));
  }
  if (results.peaks) json["peak_bytes_per_second"] = results.peaks->bytes_per_second;
  if (results.peaks && benchmark.profile) json["peak_flops_per_second"] = results.peaks->flops_per_second;
  return json;
}

std::string format_measurements(const GenerationBenchmark& benchmark, const GenerationResults& results) {
  std::string text = format_speeds(benchmark, results);
  if (results.peaks) text += "\n" + format_caches(results);
  text +=
      concat("\nPrompts of ", benchmark.batch, " x ", benchmark.prompt_tokens, " tokens and ", benchmark.new_tokens,
             " decode steps in ", ops::dtype_name(benchmark.placement.dtype), " on ", kernels_name(),
             " kernels; the median of ", benchmark.rounds, " rounds.\n", describe_machine(benchmark.placement), "\n");
  if (!results.peaks) return text;
  text += concat("The limit: ", format_fixed(results.peaks->bytes_per_second / 1e9, 1), " GB/s, reading ",
                 format_bytes(results.measurements.front().bytes_per_step), " again and again.\n");
  if (!benchmark.profile) return text;
  text += concat("The peak: ", format_count(std::llround(results.peaks->flops_per_second / 1e9)), " GFLOP/s.\n");
  for (const GenerationMeasurement& measured : results.measurements) {
    text += "\n" + format_profile(measured.name + ", prefill", measured.prefill.profile, *results.peaks);
    text += "\n" + format_profile(measured.name + ", decode", measured.decode.profile, *results.peaks);
  }
  return text;
}

}  // namespace depthroute
