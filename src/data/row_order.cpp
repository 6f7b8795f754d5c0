#include "data/row_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"

namespace depthroute {
namespace {

// A Feistel network permutes the numbers of an even count of bits. Applying it again until the result is in range
// restricts it to [0, size), in fewer than four tries on average for all but the smallest sizes.
uint64_t permute(uint64_t index, uint64_t size, uint64_t key) {
  constexpr uint64_t kRounds = 8;
  const uint64_t half_bits = std::max<uint64_t>(3, (std::bit_width(size - 1) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  while (true) {
    uint64_t left = index >> half_bits;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (scramble(scramble(key + round) + right) & mask));
    }
    index = (left << half_bits) | right;
    if (index < size) return index;
  }
}

int64_t count_rows(const TokenSequence& tokens, int64_t length) {
  require(length > 0, "a row needs a length of at least 1, not ", length);
  require(tokens.size() > length, tokens.name(), " has too little data: ", format_count(tokens.size()),
          " tokens, where one row of --length ", length, " needs ", static_cast<uint64_t>(length) + 1);
  return (tokens.size() - 1) / length;
}

}  // namespace

RowOrder::RowOrder(TokenSequence tokens, int64_t length, std::optional<uint64_t> shuffle_seed)
    : tokens_(std::move(tokens)), length_(length), rows_(count_rows(tokens_, length)), shuffle_seed_(shuffle_seed) {}

void RowOrder::read(int64_t position, std::span<int64_t> row) const {
  require(position >= 0 && std::ssize(row) == length_ + 1, "cannot read ", row.size(), " tokens at position ", position,
          " of rows of length ", length_);
  auto index = static_cast<uint64_t>(position % rows_);
  if (shuffle_seed_) {
    const auto epoch = static_cast<uint64_t>(position / rows_);
    index = permute(index, static_cast<uint64_t>(rows_), scramble(Random(*shuffle_seed_).next() + epoch));
  }
  tokens_.read(static_cast<int64_t>(index) * length_, row);
}

}  // namespace depthroute
