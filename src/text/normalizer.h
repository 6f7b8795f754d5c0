#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/pattern.h"

namespace depthroute::text {

// Rewrites text before it is split. Invalid UTF-8 passes through.
struct Normalizer {
  // NFC, NFD, NFKC or NFKD.
  struct UnicodeForm {
    bool compose;
    bool compatibility;
  };
  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    Pattern pattern;
    std::string replacement;
  };
  using Step = std::variant<UnicodeForm, Prepend, Replace>;

  std::vector<Step> steps;

  // Nothing is prepended to text that `continues` another.
  std::string apply(std::string_view text, bool continues = false) const;
  // Each step, in words.
  std::vector<std::string> describe() const;
};

}  // namespace depthroute::text
