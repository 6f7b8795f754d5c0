#include "bench/step_profile.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace depthroute {
namespace {

std::vector<std::string> row_of(const ops::KernelProfile& kernel, double step_seconds, const ops::MachinePeaks& peaks) {
  std::vector<std::string> row = {kernel.name, format_fixed(1e3 * kernel.seconds, step_seconds < 0.1 ? 3 : 1),
                                  format_percent(kernel.seconds / step_seconds)};
  for (const auto& [work, peak] :
       {std::pair(kernel.flops, peaks.flops_per_second), {kernel.bytes, peaks.bytes_per_second}}) {
    row.push_back(work > 0 ? format_fixed(work / kernel.seconds / 1e9, 0) : "");
    row.push_back(work > 0 ? format_percent(work / kernel.seconds / peak) : "");
  }
  return row;
}

}  // namespace

StepProfile per_step(std::vector<ops::KernelProfile> kernels, double seconds, double flops, int64_t steps) {
  const auto count = static_cast<double>(steps);
  const ops::KernelProfile whole = {.name = "whole step", .seconds = seconds / count, .flops = flops / count};
  ops::KernelProfile outside = {.name = "outside the kernels", .seconds = whole.seconds};
  for (ops::KernelProfile& kernel : kernels) {
    kernel.seconds /= count;
    kernel.flops /= count;
    kernel.bytes /= count;
    outside.seconds -= kernel.seconds;
  }
  kernels.push_back(outside);
  return {std::move(kernels), whole};
}

void accumulate(StepProfile& total, const StepProfile& part) {
  const auto add = [](ops::KernelProfile& sum, const ops::KernelProfile& kernel) {
    sum = {kernel.name, sum.seconds + kernel.seconds, sum.flops + kernel.flops, sum.bytes + kernel.bytes};
  };
  add(total.whole, part.whole);
  for (const ops::KernelProfile& kernel : part.kernels) {
    const auto same = std::ranges::find(total.kernels, kernel.name, &ops::KernelProfile::name);
    add(same != total.kernels.end() ? *same : total.kernels.emplace_back(), kernel);
  }
}

StepProfile median_round(std::vector<StepProfile> rounds) {
  std::ranges::sort(rounds, {}, [](const StepProfile& round) { return round.whole.seconds; });
  return rounds[rounds.size() / 2];
}

std::string format_percent(double share) { return format_fixed(100 * share, 0) + "%"; }

Json to_json(const StepProfile& profile) {
  Json json = Json::array();
  for (const ops::KernelProfile& kernel : profile.kernels) {
    json.push_back(
        {{"name", kernel.name}, {"seconds", kernel.seconds}, {"flops", kernel.flops}, {"bytes", kernel.bytes}});
  }
  return json;
}

std::string format_profile(const std::string& variant, const StepProfile& profile, const ops::MachinePeaks& peaks) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(profile.kernels.size() + 1);
  for (const ops::KernelProfile& kernel : profile.kernels) rows.push_back(row_of(kernel, profile.whole.seconds, peaks));
  rows.push_back(row_of(profile.whole, profile.whole.seconds, peaks));
  return format_table({variant, "ms", "of step", "GFLOP/s", "of peak", "GB/s", "of peak"}, rows);
}

}  // namespace depthroute
