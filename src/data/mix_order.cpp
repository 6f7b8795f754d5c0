#include "data/mix_order.h"

#include <numeric>

namespace depthroute {

MixOrder::MixOrder(const Mix& mix, int64_t length, std::optional<uint64_t> shuffle_seed) {
  for (const MixedSet& set : mix.sets) {
    orders_.emplace_back(set.data.train, length, shuffle_seed);
    weight_before_.push_back(weight_before_.back() + set.weight);
  }
}

// Of the first `rows` rows, the first half of the sets gets its share, rounded, and the second half the rest. Each half
// divides its rows in the same way. So one more row adds one to exactly one set. Stored runs depend on this order.
int64_t MixOrder::rows_from(size_t set, int64_t rows) const {
  for (size_t first = 0, end = orders_.size(); end - first > 1;) {
    const size_t middle = std::midpoint(first, end);
    const __int128 part = weight_before_[middle] - weight_before_[first];
    const int64_t whole = weight_before_[end] - weight_before_[first];
    const auto of_first_half = static_cast<int64_t>(((rows * part) + (whole / 2)) / whole);
    rows = set < middle ? of_first_half : rows - of_first_half;
    (set < middle ? end : first) = middle;
  }
  return rows;
}

void MixOrder::read(int64_t position, std::span<int64_t> row) const {
  size_t set = 0;
  while (rows_from(set, position + 1) == rows_from(set, position)) ++set;
  orders_[set].read(rows_from(set, position), row);
}

double MixOrder::epochs(size_t set, int64_t rows) const {
  return static_cast<double>(rows_from(set, rows)) / static_cast<double>(orders_.at(set).rows_per_epoch());
}

}  // namespace depthroute
