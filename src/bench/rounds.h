#pragma once

// What the benchmarks share: variants take turns, in rounds, and each round gives a speed.

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "bench/step_profile.h"
#include "model/variant.h"
#include "model/weights.h"

namespace depthroute {

struct Speed {
  double tokens_per_second = 0;  // of the median round
  double slowest = 0;
  double fastest = 0;
  double relative = 0;  // the median over the rounds, each against the baseline in the same round

  std::string format_median() const;
  std::string format_range() const;
  std::string format_relative() const;
};

Speed speed_of(const std::vector<StepProfile>& rounds, const std::vector<StepProfile>& baseline_rounds,
               int64_t tokens_per_step);
Json to_json(const Speed& speed);

std::string kernels_name();
// The processor, device, threads, instruction set, kernels and type.
Json describe_runtime(const Placement& placement);
std::string describe_machine(const Placement& placement);

// A variant under the name that the user gave it.
struct NamedVariant {
  std::string name;
  Variant variant;
};

// The baseline first, whether it is listed or not, and then the others in order. A repeated name counts once; two
// names for one variant count twice.
std::vector<NamedVariant> parse_variants(const std::vector<std::string>& names);

}  // namespace depthroute
