#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/dataset.h"

namespace depthroute {

// PATH=SHARE, as --mix takes it.
struct MixEntry {
  // Shares are whole parts of this, so that 70 and 30 give exactly the rows of 0.7 and 0.3.
  static constexpr int64_t kWhole = 1'000'000'000;

  Path path;
  int64_t weight = kWhole;

  double share() const { return static_cast<double>(weight) / kWhole; }
};

// A word holds one entry, or several that are joined by + or a space. The shares are divided by their sum.
std::vector<MixEntry> parse_mix(const std::vector<std::string>& words);

struct MixedSet : MixEntry {
  std::string name;  // in metrics and tables
  Dataset data;
};

struct Mix {
  std::vector<MixedSet> sets;

  // Names each set by the last part of its path, or by all of it where two would be alike. Those among `opened` are not
  // opened again. Fails if a set is there twice.
  static Mix open(const std::vector<MixEntry>& entries, const std::vector<MixedSet>& opened = {});

  // Fails unless an id means the same in all sets, and their documents end alike. Sets that name no tokenizer pass
  // beside those that do only if they are `trusted`.
  void require_one_tokenizer(bool trusted) const;

  // Without the sets whose share is 0.
  Mix trained() const;
  // The sets that have a held-out split, with their shares of the held-out loss.
  Mix validated() const;
  // The first of those with the largest share.
  const MixedSet& largest() const;
  // "web 70%, code 30%"
  std::string format() const;

  // The sets as one, whose `mix` is this.
  Dataset joined() const;
};

bool is_same_set(const Path& one, const Path& other);

}  // namespace depthroute
