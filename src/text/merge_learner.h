#pragma once

#include <cstdint>
#include <vector>

#include "text/merge_table.h"
#include "text/vocabulary.h"

namespace depthroute::text {

// Merges the most frequent pair of neighbours, `most` times or until no pair is left. Ids 0 to 255 are the bytes, and
// each merge makes the next id. Of equally frequent pairs, the one with the lowest ids goes first.
std::vector<Merge> learn_merges(const StringMap<int64_t>& word_counts, int64_t most);

}  // namespace depthroute::text
