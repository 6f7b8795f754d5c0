#pragma once

#include <string>
#include <vector>

#include "model/variant.h"

namespace depthroute {

// A variant under the name that the user gave it.
struct Contender {
  std::string name;
  Variant variant;
};

// The baseline first, whether it is listed or not, and then the others in order. A repeated name counts once; two
// names for one variant count twice.
std::vector<Contender> parse_contenders(const std::vector<std::string>& names);

// A short name that is safe on any file system and in any shell, and differs for different texts.
std::string folder_name(const std::string& text);

}  // namespace depthroute
