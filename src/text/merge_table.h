#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/tokenizer.h"

namespace depthroute::text {

struct Merge {
  Token left;
  Token right;
  Token result;
};

// Two ids as one number, which sorts as the pair does.
constexpr uint64_t pair_key(Token left, Token right) {
  return (static_cast<uint64_t>(left) << 32U) | static_cast<uint32_t>(right);
}

// The merges of a BPE, earliest first.
class MergeTable {
 public:
  explicit MergeTable(std::span<const Merge> merges);

  // Makes the earliest possible merge, leftmost first, until none is left. O(n log n) in the word's length.
  void merge(std::vector<Token>& word) const;

 private:
  static constexpr uint64_t kNoPair = UINT64_MAX;
  struct Slot {
    uint64_t pair = kNoPair;
    uint32_t rank = 0;
    Token result = 0;
  };
  // The slot that holds the pair, or the empty one where it would go.
  size_t slot_of(Token left, Token right) const;

  std::vector<Slot> slots_;
};

}  // namespace depthroute::text
