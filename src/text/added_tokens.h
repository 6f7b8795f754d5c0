#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/tokenizer.h"

namespace depthroute::text {

// A token that is recognised in the text as a whole, before any merging.
struct AddedToken {
  Token id = 0;
  std::string content;
  bool special = false;
  bool normalized = false;   // found in the normalised text, not in the original
  bool single_word = false;  // not found inside a word
  bool strips_left = false;  // takes the white space before it
  bool strips_right = false;
};

// Finds added tokens: the leftmost first, and the longest of those that start at one place.
class AddedTokenFinder {
 public:
  using TextSink = std::function<void(std::string_view text)>;

  void add(std::string_view spelling, const AddedToken& token);
  // Appends the added tokens in `text` to `tokens`, and in between hands the rest of the text to `encode_rest`.
  void split(std::string_view text, bool with_special, std::vector<Token>& tokens, const TextSink& encode_rest) const;

 private:
  struct Found {
    const AddedToken* token = nullptr;
    size_t length = 0;
  };
  Found longest_prefix(std::string_view text) const;

  // A trie. Node 0 is the root, and an edge's key is node * 256 + byte.
  std::vector<std::optional<AddedToken>> nodes_{1};
  std::unordered_map<size_t, size_t> edges_;
  std::array<bool, 256> starts_a_token_{};
};

}  // namespace depthroute::text
