#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "ops/profile.h"

namespace depthroute {

// Where the time of one step goes.
struct StepProfile {
  std::vector<ops::KernelProfile> kernels;  // with a last entry for the time outside them
  ops::KernelProfile whole;
};

// From the profile of `steps` steps that took `seconds` and needed `flops`.
StepProfile per_step(std::vector<ops::KernelProfile> kernels, double seconds, double flops, int64_t steps);
// Adds a part of a step to the parts before it.
void accumulate(StepProfile& total, const StepProfile& part);
StepProfile median_round(std::vector<StepProfile> rounds);

std::string format_percent(double share);
Json to_json(const StepProfile& profile);
std::string format_profile(const std::string& variant, const StepProfile& profile, const ops::MachinePeaks& peaks);

}  // namespace depthroute
