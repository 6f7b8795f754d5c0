#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"
#include "base/json.h"
#include "retrofit/retrofit.h"

namespace depthroute {

struct Conversion {
  Path folder;
  Retrofit retrofit;
  int64_t parameters_before = 0;
  int64_t parameters = 0;
  double largest_logit_change = 0;  // on the probe
};

// Writes the model in `source`, with `asked` added, to the new folder `out`, which appears whole or not at all. Both
// models then run a short fixed row of tokens at `placement`, one after the other.
Conversion convert_model(const Path& source, const Variant& asked, const Path& out, const Placement& placement);

Json to_json(const Conversion& conversion);
std::string format_conversion(const Conversion& conversion);

}  // namespace depthroute
