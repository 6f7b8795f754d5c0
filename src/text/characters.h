#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace depthroute::text {

// A UTF-8 character, or a run of bytes that begins one but does not finish it.
struct Character {
  char32_t code = 0;
  size_t length = 1;
  bool valid = false;
};

// `text` is not empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

void append_character(std::string& text, char32_t code);

// The length of the longest prefix that is valid UTF-8.
size_t valid_prefix_length(std::string_view text);
// The length of a character that `text` ends in the middle of, or 0.
size_t unfinished_suffix_length(std::string_view text);
// `bytes` with U+FFFD in place of whatever is not UTF-8.
std::string as_valid_text(std::string_view bytes);

bool is_white_space(char32_t code);
bool is_word_character(char32_t code);

constexpr bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
constexpr bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

}  // namespace depthroute::text
