#pragma once

#include <string>

#include "base/json.h"
#include "run/plan.h"
#include "study/sweep.h"

namespace depthroute {

// The key in `stored_times`, which is study.json's step_seconds, that holds or is to hold the time of the plan's step.
// Plans that differ only in what costs no time, such as the rate, share a key, and it stays the same when a later
// release adds a setting, an option or a config key. `overrides` are what the row and its point set.
std::string timing_key(const RunPlan& plan, const Settings& overrides, const Json& stored_times);

}  // namespace depthroute
