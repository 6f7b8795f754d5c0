#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/mix.h"
#include "data/row_order.h"

namespace depthroute {

// An endless sequence of rows from several sets. The sets take turns by their shares, whatever the seed: in any
// stretch, each of n sets is less than ceil(log2 n) rows from its share. A set's own rows come in the order that it has
// alone.
class MixOrder {
 public:
  // Every set must have a share above 0. Fails, naming the file, if one holds no whole row.
  MixOrder(const Mix& mix, int64_t length, std::optional<uint64_t> shuffle_seed);

  // Fills `row` with the length + 1 tokens at that position of the order.
  void read(int64_t position, std::span<int64_t> row) const;
  // How many times the first `rows` rows go through a set.
  double epochs(size_t set, int64_t rows) const;

 private:
  int64_t rows_from(size_t set, int64_t rows) const;

  std::vector<RowOrder> orders_;
  std::vector<int64_t> weight_before_ = {0};  // each set, and the end
};

}  // namespace depthroute
