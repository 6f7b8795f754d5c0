#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "text/vocabulary.h"

namespace depthroute::text {

// How often each word occurs, in bounded memory: when the table is full, the rarest words are forgotten.
class WordCounts {
 public:
  // A longer word counts as several.
  static constexpr size_t kLongestWord = 256;

  explicit WordCounts(size_t most_bytes) : most_bytes_(most_bytes) {}

  void add(std::string_view word);
  const StringMap<int64_t>& counts() const { return counts_; }

 private:
  void forget_rarest();

  StringMap<int64_t> counts_;
  size_t bytes_ = 0;
  size_t most_bytes_;
};

}  // namespace depthroute::text
