#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace depthroute::cli {

// One key of a TOML file, with its value spelled as on the command line.
struct ConfigEntry {
  std::string key;
  std::vector<std::string> words;
  bool is_list = false;
  std::string origin;  // "file:line"
};

std::vector<ConfigEntry> read_config_file(const Path& path);

}  // namespace depthroute::cli
