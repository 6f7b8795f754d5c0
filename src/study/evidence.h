#pragma once

#include "base/files.h"
#include "base/json.h"

namespace depthroute {

// Sets the interval and verdict of each row of what results.json holds, and of its domains. It reads what else the rule
// needs from the runs under `study`, so that it serves results that an earlier release stored too.
void judge_results(Json& results, const Path& study, double margin);

}  // namespace depthroute
