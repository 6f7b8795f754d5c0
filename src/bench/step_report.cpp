#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "bench/step_benchmark.h"
#include "ops/runtime.h"

namespace depthroute {

Json to_json(const StepBenchmark& benchmark, const StepResults& results) {
  const RunPlan& plan = benchmark.plan;
  Json json = describe_runtime(plan.placement);
  json.update({{"batch", plan.settings.batch},
               {"length", plan.settings.length},
               {"micro_batch", plan.settings.micro_batch},
               {"recompute", plan.settings.recompute},
               {"optimizer", name_of(plan.settings.optimizer.kind)},
               {"mask_documents", plan.settings.mask_documents},
               {"steps", benchmark.steps},
               {"rounds", benchmark.rounds}});
  for (const StepMeasurement& measured : results.measurements) {
    Json entry = {{"variant", measured.name}, {"parameters", measured.parameters}};
    entry.update(to_json(measured.speed));
    entry.update({{"model_gflops", measured.model_gflops},
                  {"peak_memory_bytes", measured.peak_memory_bytes},
                  {"relative_memory", measured.relative_memory}});
    if (results.peaks) entry["profile"] = to_json(measured.profile);
    json["variants"].push_back(std::move(entry));
  }
  if (results.peaks) {
    json["peak_flops_per_second"] = results.peaks->flops_per_second;
    json["peak_bytes_per_second"] = results.peaks->bytes_per_second;
  }
  return json;
}

std::string format_measurements(const StepBenchmark& benchmark, const StepResults& results) {
  const auto whole = [](double value) { return format_count(std::llround(value)); };
  std::vector<std::vector<std::string>> rows;
  rows.reserve(results.measurements.size());
  for (const StepMeasurement& measured : results.measurements) {
    rows.push_back({measured.name, measured.speed.format_median(), measured.speed.format_range(),
                    measured.speed.format_relative(), whole(measured.model_gflops),
                    format_bytes(measured.peak_memory_bytes), format_fixed(measured.relative_memory, 2) + "x",
                    format_count(measured.parameters)});
  }
  const RunPlan& plan = benchmark.plan;
  std::string text = concat(
      format_table({"variant", "tokens/s", "range", "speed", "GFLOP/s", "peak memory", "memory", "parameters"}, rows),
      "\nTraining steps of ", plan.settings.batch, " x ", plan.settings.length, " tokens in ",
      ops::dtype_name(plan.placement.dtype), " on ", kernels_name(), " kernels",
      plan.settings.recompute ? ", recomputing" : "",
      plan.settings.optimizer.kind == OptimizerKind::muon ? ", with Muon" : "",
      plan.settings.mask_documents ? ", masking documents" : "", "; the median of ", benchmark.rounds, " rounds of ",
      benchmark.steps, ".\n", describe_machine(plan.placement), "\n");
  if (!results.peaks) return text;
  text += concat("Peaks: ", whole(results.peaks->flops_per_second / 1e9), " GFLOP/s, and ",
                 whole(results.peaks->bytes_per_second / 1e9), " GB/s from main memory.\n");
  for (const StepMeasurement& measured : results.measurements) {
    text += "\n" + format_profile(measured.name, measured.profile, *results.peaks);
  }
  return text;
}

}  // namespace depthroute
