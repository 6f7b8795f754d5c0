#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/files.h"

namespace depthroute {

// The CRC-32, in hexadecimal.
std::string checksum_of(const Path& file);

// As run.json holds the fingerprints of data and weights.
std::string format_fingerprint(uint64_t value);

// Lists the CRC-32 of every file under `folder` in its checksums.json.
void write_checksums(const Path& folder);

// Says which of the listed files is missing or has changed, if any. `matters` is given each file's relative path.
std::optional<std::string> find_changed_file(const Path& folder, const std::function<bool(const Path&)>& matters);

}  // namespace depthroute
