#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace depthroute {

// dataset.json, which says what a folder from `prepare` holds.
struct Manifest {
  static constexpr std::string_view kFileName = "dataset.json";
  static constexpr size_t kMostDomains = 256;

  struct Split {
    std::vector<std::string> files;
    int64_t documents = 0;
    int64_t bytes = 0;  // of UTF-8 text
    int64_t tokens = 0;
  };

  // The domains' training tokens lie mixed in the same files, so `train.files` is empty.
  struct Domain {
    std::string name;
    Split train;
    Split held_out;
  };

  int64_t vocabulary = 0;
  Split train;
  Split held_out;
  std::vector<Domain> domains = {};    // by name; empty unless they were asked for
  std::optional<double> overlap = {};  // the share of the held-out text that also stands in the training split

  static Manifest read(const Path& folder);
  void write(const Path& folder) const;
  std::string to_json_line() const;
};

}  // namespace depthroute
