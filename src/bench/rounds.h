#pragma once

// What the benchmarks share: variants take turns, in rounds, and each round gives a speed.

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/weights.h"
#include "bench/step_profile.h"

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
Json describe_run(const Placement& placement);
std::string describe_machine(const Placement& placement);

}  // namespace depthroute
