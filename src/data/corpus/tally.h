#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace depthroute {

// Counts what was skipped, so that a large corpus gives one line for each cause.
class Tally {
 public:
  // `cause` completes a sentence about the example: "skipped as binary".
  void add(const std::string& cause, const std::string& example);
  // Prints "logo.png and 3 more: skipped as binary" for each cause.
  void report() const;

 private:
  struct Entry {
    int64_t count = 0;
    std::string first;
  };
  std::map<std::string, Entry> entries_;
};

}  // namespace depthroute
