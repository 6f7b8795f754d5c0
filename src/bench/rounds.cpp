#include "bench/rounds.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/machine.h"
#include "base/median.h"
#include "base/strings.h"
#include "ops/cuda/choice.h"
#include "ops/runtime.h"

namespace depthroute {
namespace {

std::string format_speed(double speed) {
  return speed < 100 ? format_fixed(speed, 1) : format_count(std::llround(speed));
}

}  // namespace

std::string Speed::format_median() const { return format_speed(tokens_per_second); }
std::string Speed::format_range() const { return concat(format_speed(slowest), "-", format_speed(fastest)); }
std::string Speed::format_relative() const { return format_fixed(relative, 3) + "x"; }

Speed speed_of(const std::vector<StepProfile>& rounds, const std::vector<StepProfile>& baseline_rounds,
               int64_t tokens_per_step) {
  std::vector<double> speeds;
  std::vector<double> ratios;
  for (size_t round = 0; round < rounds.size(); ++round) {
    speeds.push_back(static_cast<double>(tokens_per_step) / rounds[round].whole.seconds);
    ratios.push_back(baseline_rounds[round].whole.seconds / rounds[round].whole.seconds);
  }
  return {median(speeds), std::ranges::min(speeds), std::ranges::max(speeds), median(ratios)};
}

Json to_json(const Speed& speed) {
  return {{"tokens_per_second", speed.tokens_per_second},
          {"tokens_per_second_range", {speed.slowest, speed.fastest}},
          {"relative_speed", speed.relative}};
}

std::string kernels_name() { return ops::kernels() == ops::Kernels::fused ? "fused" : "plain"; }

Json describe_runtime(const Placement& placement) {
  return {{"processor", placement.device.is_cpu() ? processor_name() : ops::cuda::device_name(placement.device)},
          {"device", placement.device.str()},
          {"threads", ops::threads()},
          {"instruction_set", ops::instruction_set()},
          {"kernels", kernels_name()},
          {"dtype", ops::dtype_name(placement.dtype)}};
}

std::string describe_machine(const Placement& placement) {
  if (!placement.device.is_cpu()) return ops::cuda::device_name(placement.device);
  return concat(processor_name(), " (", ops::instruction_set(), "), threads: ", ops::threads());
}

std::vector<NamedVariant> parse_variants(const std::vector<std::string>& names) {
  std::vector<NamedVariant> variants = {{"baseline", Variant()}};
  for (const std::string& given : names) {
    const std::string name(trim(given));
    if (std::ranges::find(variants, name, &NamedVariant::name) != variants.end()) continue;
    variants.push_back({name, Variant::parse(name)});
  }
  return variants;
}

}  // namespace depthroute
