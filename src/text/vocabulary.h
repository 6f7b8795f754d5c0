#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "text/tokenizer.h"

namespace depthroute::text {

// Lets a table with std::string keys be searched by std::string_view.
struct StringHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return std::hash<std::string_view>{}(text); }
};

template <typename Value>
using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;

// Ids by their spellings in tokenizer.json.
using Vocabulary = StringMap<Token>;

inline std::optional<Token> find_token(const Vocabulary& vocabulary, std::string_view spelling) {
  const auto found = vocabulary.find(spelling);
  return found == vocabulary.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace depthroute::text
