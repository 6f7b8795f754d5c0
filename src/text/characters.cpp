#include "text/characters.h"

#include <utf8proc.h>

#include <array>

namespace depthroute::text {
namespace {

constexpr size_t kLongestCharacter = 4;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

// How many bytes the character that starts with `lead` has; 0 if none starts so.
size_t announced_length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  if (byte < 0x80) return 1;
  if (byte < 0xC2 || byte > 0xF4) return 0;
  if (byte < 0xE0) return 2;
  return byte < 0xF0 ? 3 : 4;
}

// The second byte rules out overlong forms, surrogates and codes past U+10FFFF.
bool may_follow(unsigned char lead, unsigned char second) {
  if (lead == 0xE0) return second >= 0xA0;
  if (lead == 0xED) return second < 0xA0;
  if (lead == 0xF0) return second >= 0x90;
  return lead != 0xF4 || second < 0x90;
}

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = announced_length(text[0]);
  if (length <= 1) return {.code = lead, .length = 1, .valid = length == 1};
  char32_t code = lead & (0x7FU >> length);
  for (size_t at = 1; at < length; ++at) {
    if (at == text.size() || !is_continuation(text[at])) return {.length = at};
    const auto byte = static_cast<unsigned char>(text[at]);
    if (at == 1 && !may_follow(lead, byte)) return {};
    code = (code << 6U) | (byte & 0x3FU);
  }
  return {.code = code, .length = length, .valid = true};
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
  const size_t length = last_character(text).length;
  return announced_length(text[text.size() - length]) > length ? length : 0;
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
