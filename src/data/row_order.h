#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "data/token_file.h"

namespace depthroute {

// An endless sequence of training rows. Row j of the data is tokens j·length to (j + 1)·length inclusive. Each epoch
// visits every row once. The order is a pure function of the seed, so resuming needs only a position.
class RowOrder {
 public:
  // Without a seed the rows come in order. Fails, naming the file, if the data holds no whole row.
  RowOrder(TokenSequence tokens, int64_t length, std::optional<uint64_t> shuffle_seed);

  int64_t rows_per_epoch() const { return rows_; }
  // Fills `row` with the length + 1 tokens at that position of the order.
  void read(int64_t position, std::span<int64_t> row) const;

 private:
  TokenSequence tokens_;
  int64_t length_;
  int64_t rows_;
  std::optional<uint64_t> shuffle_seed_;
};

}  // namespace depthroute
