#pragma once

#include <vector>

#include "base/files.h"
#include "study/study_plan.h"

namespace depthroute {

// A study must not train one thing twice as if it were two. This fails on a typed option or setting that changes no
// run, and leaves out the rows of a sweep that repeat an earlier one. Rows that `folder` holds already are let be.
void require_settings_apply(std::vector<PlannedPoint>& points, const Design& design, const Path& folder);

}  // namespace depthroute
