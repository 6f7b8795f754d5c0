#pragma once

#include <string>
#include <system_error>

#include "base/files.h"

namespace depthroute {

// The last part of the path, also where that ends in a slash or is ".".
inline std::string own_name(const Path& path) {
  std::error_code unknown;
  return (std::filesystem::absolute(path, unknown) / "").lexically_normal().parent_path().filename().string();
}

}  // namespace depthroute
