#include "data/prepare/cut_point.h"

#include "text/characters.h"

namespace depthroute {
namespace {

bool is_visible(char byte) { return static_cast<unsigned char>(byte) > ' '; }

// A run of white space is often one token, so only a lone one is a safe place. Returns 0 if there is none.
size_t last_lone(std::string_view text, char space) {
  for (size_t at = text.rfind(space); at != std::string_view::npos && at > 0; at = text.rfind(space, at - 1)) {
    if (at + 1 < text.size() && is_visible(text[at - 1]) && is_visible(text[at + 1])) return at;
  }
  return 0;
}

}  // namespace

size_t last_word_start(std::string_view text) {
  // A space belongs to the word after it, and a newline to the line before it.
  if (const size_t space = last_lone(text, ' ')) return space;
  if (const size_t newline = last_lone(text, '\n')) return newline + 1;
  // A special token has no spaces, and must not be cut.
  constexpr size_t kLongestSpecialToken = 64;
  const size_t bracket = text.find_last_of("<[");
  if (bracket != std::string_view::npos && bracket > 0 && text.size() - bracket <= kLongestSpecialToken) return bracket;
  size_t at = text.empty() ? 0 : text.size() - 1;
  while (at > 0 && text::is_continuation(text[at])) --at;
  return at;
}

size_t last_line_start(std::string_view text) {
  const size_t newline = text.substr(0, text.size() - 1).rfind('\n');
  return newline != std::string_view::npos ? newline + 1 : last_word_start(text);
}

}  // namespace depthroute
