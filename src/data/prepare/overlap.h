#pragma once

#include "data/prepare/split_plan.h"
#include "data/prepare/spool.h"

namespace depthroute {

// The share of the held-out text's stretches of 64 bytes, white space aside, that also stand in the training text.
// It is estimated from about 20,000 of them, chosen by their content.
double measure_overlap(Spool& spool, const SplitPlan& plan, int64_t held_out_bytes);

}  // namespace depthroute
