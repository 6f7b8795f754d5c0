#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/pattern.h"

namespace depthroute::text {

// Cuts text into words, which no token crosses. Each step works on the pieces that the step before it left.
struct PreTokenizer {
  // What a split does with its matches.
  enum class Behavior : uint8_t { kIsolated, kRemoved, kContiguous, kMergedWithPrevious, kMergedWithNext };

  struct Split {
    Pattern pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;
  };
  // A split after ByteLevel, which sees each byte as the character that spells it.
  struct SplitSpelled {
    Split split;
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
  using Step = std::variant<Split, SplitSpelled, Replace, EnsurePrefix>;
  using WordSink = std::function<void(std::string_view word)>;

  std::vector<Step> steps;

  // `at_start` is false for text that follows an added token. No word is empty.
  void split(std::string_view text, bool at_start, const WordSink& sink) const;
  // Each step, in words.
  std::vector<std::string> describe() const;
};

// GPT-2's split, which the ByteLevel component implies.
PreTokenizer::Split byte_level_split();

}  // namespace depthroute::text
