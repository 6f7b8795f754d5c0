#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/pattern.h"

namespace depthroute::text {

// Cuts text into words, which no token crosses. Each step works on the pieces that the step before it left.
struct PreTokenizer {
  // What a split does with its matches. Fingerprints hold these numbers.
  enum class Behavior { kIsolated = 0, kRemoved = 1, kContiguous = 2, kMergedWithPrevious = 3, kMergedWithNext = 4 };

  struct Split {
    Pattern pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;
  };
  struct Replace {
    Pattern pattern;
    std::string replacement;
  };
  // Puts `prefix` before each piece that lacks it, or only before the one that starts the text.
  struct EnsurePrefix {
    std::string prefix;
    bool only_at_start = false;
  };
  using Step = std::variant<Split, Replace, EnsurePrefix>;
  using WordSink = std::function<void(std::string_view word)>;

  std::vector<Step> steps;

  // `at_start` is false for text that follows an added token. No word is empty.
  void split(std::string_view text, bool at_start, const WordSink& sink) const;
  std::string describe() const;
};

// GPT-2's split, which the ByteLevel component implies.
PreTokenizer::Split byte_level_split();

}  // namespace depthroute::text
