#include "text/merge_table.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/error.h"
#include "base/random.h"

namespace depthroute::text {
namespace {

constexpr Token kMergedAway = -1;

// A symbol's living neighbours; -1 at the ends of the word.
struct Links {
  int32_t previous;
  int32_t next;
};

// The merges that were possible when they were seen, earliest and then leftmost first.
class Candidates {
 public:
  struct Candidate {
    uint32_t rank;
    int32_t position;
  };

  bool empty() const { return heap_.empty(); }
  void push(Candidate candidate) {
    heap_.push_back((uint64_t{candidate.rank} << 32U) | static_cast<uint32_t>(candidate.position));
    std::ranges::push_heap(heap_, std::greater{});
  }
  Candidate pop() {
    std::ranges::pop_heap(heap_, std::greater{});
    const uint64_t first = heap_.back();
    heap_.pop_back();
    return {.rank = static_cast<uint32_t>(first >> 32U), .position = static_cast<int32_t>(first)};
  }

 private:
  std::vector<uint64_t> heap_;
};

}  // namespace

MergeTable::MergeTable(std::span<const Merge> merges) : slots_(std::bit_ceil(2 * merges.size() + 1)) {
  uint32_t rank = 0;
  for (const auto& [left, right, result] : merges) {
    slots_[slot_of(left, right)] = {.pair = pair_key(left, right), .rank = rank++, .result = result};
  }
}

size_t MergeTable::slot_of(Token left, Token right) const {
  const uint64_t pair = pair_key(left, right);
  const size_t mask = slots_.size() - 1;
  size_t at = scramble(pair) & mask;
  while (slots_[at].pair != pair && slots_[at].pair != kNoPair) at = (at + 1) & mask;
  return at;
}

void MergeTable::merge(std::vector<Token>& word) const {
  require(word.size() <= INT32_MAX, "the text has a word of more than 2 GB");
  thread_local std::vector<Links> links;
  thread_local Candidates candidates;
  const auto length = static_cast<int32_t>(word.size());
  links.resize(word.size());
  for (int32_t at = 0; at < length; ++at) links[at] = {.previous = at - 1, .next = at + 1 < length ? at + 1 : -1};

  const auto merge_at = [&](int32_t left) -> const Slot* {
    if (left < 0 || word[left] == kMergedAway || links[left].next < 0) return nullptr;
    const Slot& slot = slots_[slot_of(word[left], word[links[left].next])];
    return slot.pair == kNoPair ? nullptr : &slot;
  };
  const auto consider = [&](int32_t left) {
    if (const Slot* slot = merge_at(left)) candidates.push({.rank = slot->rank, .position = left});
  };

  for (int32_t at = 0; at < length; ++at) consider(at);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.pop();
    const Slot* slot = merge_at(left);
    if (slot == nullptr || slot->rank != rank) continue;
    const int32_t right = links[left].next;
    word[left] = slot->result;
    word[right] = kMergedAway;
    links[left].next = links[right].next;
    if (links[right].next >= 0) links[links[right].next].previous = left;
    consider(links[left].previous);
    consider(left);
  }
  std::erase(word, kMergedAway);
}

}  // namespace depthroute::text
