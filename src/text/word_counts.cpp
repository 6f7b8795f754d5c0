#include "text/word_counts.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/random.h"

namespace depthroute::text {

void WordCounts::add(std::string_view word) {
  for (size_t at = 0; at < word.size(); at += kLongestWord) {
    const std::string_view part = word.substr(at, kLongestWord);
    if (const auto known = counts_.find(part); known != counts_.end()) {
      ++known->second;
      continue;
    }
    if (bytes_ + part.size() > most_bytes_) forget_rarest();
    counts_.emplace(part, 1);
    bytes_ += part.size();
  }
}

// Frees half of the room. Among equally rare words our own hash decides: it favours no script, and unlike the table's
// order it is the same everywhere.
void WordCounts::forget_rarest() {
  std::vector<std::tuple<int64_t, uint64_t, std::string_view>> rarest_first;
  rarest_first.reserve(counts_.size());
  for (const auto& [word, count] : counts_) rarest_first.emplace_back(count, hash_bytes(word), word);
  std::ranges::sort(rarest_first);
  for (const auto& [count, hash, word] : rarest_first) {
    if (bytes_ <= most_bytes_ / 2) break;
    bytes_ -= word.size();
    counts_.erase(counts_.find(word));
  }
}

}  // namespace depthroute::text
