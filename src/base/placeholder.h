#pragma once

#include <string_view>

#include "base/error.h"

namespace depthroute {

// A checkout without its large files has short notes in their place, which would pass for text.
inline void require_not_placeholder(std::string_view start, std::string_view name) {
  require(!start.starts_with("version https://git-lfs.github.com/spec/"), name,
          " is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  require(!start.starts_with("/annex/objects/"), name,
          " is a git-annex pointer, not the file itself; fetch that with `git annex get`");
}

}  // namespace depthroute
