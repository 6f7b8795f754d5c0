#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/files.h"

namespace depthroute {

// The CRC-32, in hexadecimal.
std::string checksum_of(const Path& file);

// Lists the CRC-32 of every file under `folder` in its checksums.json.
void write_checksums(const Path& folder);

// Says which of the listed files is missing or has changed, if any. `matters` is given each file's relative path.
std::optional<std::string> find_changed_file(const Path& folder, const std::function<bool(const Path&)>& matters);

}  // namespace depthroute
