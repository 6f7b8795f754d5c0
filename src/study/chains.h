#pragma once

#include <vector>

#include "study/study_plan.h"

namespace depthroute {

struct RowAtPoint {
  const PlannedPoint* point;
  const PlannedRow* row;
};

// Rows whose runs share their constant phase, in the order in which they leave it: each starts from the one before.
// Any other row is a chain by itself.
using Chain = std::vector<RowAtPoint>;
std::vector<Chain> list_chains(const std::vector<PlannedPoint>& points);

}  // namespace depthroute
