#include "text/merge_learner.h"

#include <optional>
#include <queue>
#include <unordered_map>
#include <utility>

namespace depthroute::text {
namespace {

// Keeps every pair's count up to date, so that a merge costs only as much as the words that it changes.
class MergeLearner {
 public:
  explicit MergeLearner(const StringMap<int64_t>& word_counts) {
    words_.reserve(word_counts.size());
    for (const auto& [bytes, count] : word_counts) {
      Word& word = words_.emplace_back(Word{.symbols = std::vector<Token>(bytes.size()), .count = count});
      for (size_t at = 0; at < bytes.size(); ++at) {
        word.symbols[at] = static_cast<unsigned char>(bytes[at]);
        if (at > 0) add_pair(word.symbols[at - 1], word.symbols[at], words_.size() - 1);
      }
    }
    enqueue_new_pairs();
  }

  std::optional<Merge> merge_most_frequent(Token result) {
    const std::optional<uint64_t> pair = pop_most_frequent();
    if (!pair) return std::nullopt;
    const Merge merge{.left = static_cast<Token>(*pair >> 32U), .right = static_cast<Token>(*pair), .result = result};
    for (const uint32_t word : std::exchange(pairs_.at(*pair).words, {})) merge_in_word(merge, word);
    pairs_.erase(*pair);
    enqueue_new_pairs();
    return merge;
  }

 private:
  struct Word {
    std::vector<Token> symbols;
    int64_t count;
  };
  struct Occurrences {
    int64_t count = 0;
    std::vector<uint32_t> words;  // every word that has held the pair
  };
  struct Candidate {
    int64_t count;
    uint64_t pair;
    bool operator<(const Candidate& other) const {
      return count != other.count ? count < other.count : pair > other.pair;
    }
  };

  void add_pair(Token left, Token right, uint32_t word) {
    const auto [entry, is_new] = pairs_.try_emplace(pair_key(left, right));
    if (is_new) new_pairs_.push_back(entry->first);
    Occurrences& occurrences = entry->second;
    occurrences.count += words_[word].count;
    if (occurrences.words.empty() || occurrences.words.back() != word) occurrences.words.push_back(word);
  }

  void remove_pair(Token left, Token right, uint32_t word) {
    pairs_.at(pair_key(left, right)).count -= words_[word].count;
  }

  void merge_in_word(const Merge& merge, uint32_t word) {
    std::vector<Token>& symbols = words_[word].symbols;
    size_t kept = 0;
    for (size_t at = 0; at < symbols.size(); ++at) {
      if (symbols[at] != merge.left || at + 1 == symbols.size() || symbols[at + 1] != merge.right) {
        symbols[kept++] = symbols[at];
        continue;
      }
      if (kept > 0) {
        remove_pair(symbols[kept - 1], merge.left, word);
        add_pair(symbols[kept - 1], merge.result, word);
      }
      if (at + 2 < symbols.size()) {
        remove_pair(merge.right, symbols[at + 2], word);
        add_pair(merge.result, symbols[at + 2], word);
      }
      symbols[kept++] = merge.result;
      ++at;
    }
    symbols.resize(kept);
  }

  void enqueue(uint64_t pair) {
    const int64_t count = pairs_.at(pair).count;
    if (count > 0) {
      queue_.push({.count = count, .pair = pair});
    } else {
      pairs_.erase(pair);
    }
  }

  void enqueue_new_pairs() {
    for (const uint64_t pair : new_pairs_) enqueue(pair);
    new_pairs_.clear();
  }

  // A pair's count only falls after it is queued, so a stale entry is corrected when it comes to the top.
  std::optional<uint64_t> pop_most_frequent() {
    while (!queue_.empty()) {
      const Candidate top = queue_.top();
      queue_.pop();
      if (pairs_.at(top.pair).count == top.count) return top.pair;
      enqueue(top.pair);
    }
    return std::nullopt;
  }

  std::vector<Word> words_;
  std::unordered_map<uint64_t, Occurrences> pairs_;
  std::vector<uint64_t> new_pairs_;
  std::priority_queue<Candidate> queue_;
};

}  // namespace

std::vector<Merge> learn_merges(const StringMap<int64_t>& word_counts, int64_t most) {
  MergeLearner learner(word_counts);
  std::vector<Merge> merges;
  while (std::ssize(merges) < most) {
    const std::optional<Merge> merge = learner.merge_most_frequent(static_cast<Token>(256 + merges.size()));
    if (!merge) break;
    merges.push_back(*merge);
  }
  return merges;
}

}  // namespace depthroute::text
