#pragma once

#include "base/files.h"
#include "base/json.h"
#include "data/dataset.h"
#include "distributed/ranks.h"
#include "study/study_plan.h"

namespace depthroute {

// Trains whichever of the runs `folder` does not hold yet, and writes results.json and the CSV files there. Returns
// what results.json holds. Each run is one rank's work, and only the first rank gets the results; the others get null.
Json run_comparison(const Study& study, const Dataset& data, const Path& folder, Ranks& ranks = Ranks::alone());

}  // namespace depthroute
