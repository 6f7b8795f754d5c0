#pragma once

#include "base/files.h"
#include "base/json.h"
#include "data/dataset.h"
#include "train/plan.h"

namespace depthroute {

// What run.json holds: the whole plan, with fingerprints of the data and of the starting model.
Json describe_run(const RunPlan& plan, const Dataset& data);

// Fails, listing the differences, unless two descriptions agree in all that changes the result by more than rounding.
void require_same_work(const Json& stored, const Json& wanted, const Path& folder);

}  // namespace depthroute
