#include "base/model_files.h"

#include <fnmatch.h>

namespace depthroute {

std::vector<Path> matching_files(const Path& folder, std::span<const char* const> patterns) {
  std::vector<Path> names;
  std::error_code absent;
  for (const Path pattern : patterns) {
    const Path parent = folder / pattern.parent_path() / ".";
    if (!std::filesystem::is_directory(parent, absent)) continue;
    for (const Path& entry : list_folder(parent)) {
      const bool matches = fnmatch(pattern.filename().c_str(), entry.filename().c_str(), FNM_PERIOD) == 0;
      if (matches && !std::filesystem::is_directory(entry, absent))
        names.push_back(pattern.parent_path() / entry.filename());
    }
  }
  return names;
}

}  // namespace depthroute
