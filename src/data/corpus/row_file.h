#pragma once

#include <functional>

#include "base/files.h"
#include "base/json.h"
#include "base/text_reader.h"

namespace depthroute {

// Visits each object of a file or pipe of JSON lines, or of a JSON array, either of which may be compressed.
// A row's origin is "file:line".
void for_each_json_row(const Path& path, const Encoding& encoding, const std::function<void(const JsonFields&)>& visit);

}  // namespace depthroute
