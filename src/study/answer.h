#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace depthroute {

// What results.json says, in sentences. The first is the headline.
std::vector<std::string> answer_of(const Json& results);

// The rows that the answer is about: in a sweep of the rate, each variant at its best.
const Json& answered_rows(const Json& results);

// " at lr=0.001", or nothing outside a sweep.
std::string at_point(const Json& point);

}  // namespace depthroute
