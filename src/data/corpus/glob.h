#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace depthroute {

// A shell pattern that matches at any depth: `*.py`, `test`, `docs/**/*.md`. `*` stays within one name, and `**`
// stands for any number of folders.
class Glob {
 public:
  explicit Glob(const std::string& pattern);

  // Whether the pattern matches the last names of `path`.
  bool matches(const Path& path) const;

 private:
  std::vector<std::string> parts_;
};

}  // namespace depthroute
