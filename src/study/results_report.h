#pragma once

#include <string>

#include "base/json.h"
#include "study/results.h"

namespace depthroute {

// What results.json holds.
Json to_json(const StudyResults& results);

// The table, with what is needed to read it.
std::string format_results(const StudyResults& results);

}  // namespace depthroute
