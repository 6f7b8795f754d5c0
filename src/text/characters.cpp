#include "text/characters.h"

#include <utf8proc.h>

#include <array>

namespace depthroute::text {
namespace {

constexpr size_t kLongestCharacter = 4;

// The character's length, or a negative number if `text` starts with none.
utf8proc_ssize_t decode(std::string_view text, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
}

// Whether more bytes could make one character of these. Every such start allows the least or the greatest of them.
bool is_unfinished(std::string_view start) {
  utf8proc_int32_t code = 0;
  return decode(std::string(start) + "\x80\x80\x80", code) > std::ssize(start) ||
         decode(std::string(start) + "\xBF\xBF\xBF", code) > std::ssize(start);
}

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

}  // namespace

Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  if (const utf8proc_ssize_t length = decode(text, code); length > 0) {
    return {.code = static_cast<char32_t>(code), .length = static_cast<size_t>(length), .valid = true};
  }
  size_t length = 1;
  while (length < text.size() && is_unfinished(text.substr(0, length + 1))) ++length;
  return {.length = length};
}

Character last_character(std::string_view text) {
  size_t length = 1;
  while (length < kLongestCharacter && length < text.size() && is_continuation(text[text.size() - length])) ++length;
  const Character last = first_character(text.substr(text.size() - length));
  return last.length == length ? last : Character{};
}

void append_character(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, kLongestCharacter> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

size_t valid_prefix_length(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    if (is_ascii(text[at])) {
      ++at;
      continue;
    }
    const Character next = first_character(text.substr(at));
    if (!next.valid) break;
    at += next.length;
  }
  return at;
}

size_t unfinished_suffix_length(std::string_view text) {
  if (text.empty()) return 0;
  const Character last = last_character(text);
  return !last.valid && is_unfinished(text.substr(text.size() - last.length)) ? last.length : 0;
}

std::string as_valid_text(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_prefix_length(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    append_character(text, U'\uFFFD');
    bytes.remove_prefix(first_character(bytes).length);
  }
}

bool is_white_space(char32_t code) {
  if ((code >= U'\t' && code <= U'\r') || code == 0x85) return true;
  const auto category = category_of(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_word_character(char32_t code) {
  if (code == 0x200C || code == 0x200D) return true;  // the joiners
  const auto category = category_of(code);
  // The range holds the letters, the marks, decimal digits and letter numbers.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC;
}

}  // namespace depthroute::text
