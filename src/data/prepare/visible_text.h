#pragma once

#include <string_view>

#include "text/characters.h"

namespace depthroute {

// White space of any script, control characters, and the spaces of no width.
inline bool is_invisible(char32_t code) {
  return code <= U' ' || code == 0x180E || code == 0x200B || code == 0x2060 || code == 0xFEFF ||
         text::is_white_space(code);
}

// Calls `visit` with the index of each byte of the other characters. They are what copies of a text have in common,
// however each is laid out.
template <typename Visit>
void for_each_visible_byte(std::string_view text, const Visit& visit) {
  for (size_t at = 0; at < text.size();) {
    if (text::is_ascii(text[at])) {
      if (text[at] > ' ') visit(at);
      ++at;
      continue;
    }
    const text::Character next = text::first_character(text.substr(at));
    const size_t end = at + next.length;
    if (next.valid && is_invisible(next.code)) at = end;
    while (at < end) visit(at++);
  }
}

}  // namespace depthroute
