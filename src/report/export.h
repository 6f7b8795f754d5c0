#pragma once

#include <vector>

#include "base/files.h"
#include "base/json.h"

namespace depthroute {

// Writes figures and tables for a paper into `folder`, from what a page shows, and returns their paths. It writes
// nothing unless all could be made.
std::vector<Path> export_content(const Json& content, const Path& folder);

}  // namespace depthroute
