#include "text/byte_alphabet.h"

#include <array>
#include <charconv>

#include "text/characters.h"

namespace depthroute::text {
namespace {

struct Alphabet {
  std::array<char32_t, 256> letter_of_byte{};
  std::array<int, 512> byte_of_letter{};  // -1 for no byte
};

// Printable Latin-1 stands for itself; the other bytes take the codes from U+0100 on, in order.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.byte_of_letter.fill(-1);
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const char32_t letter = printable ? byte : spare++;
    alphabet.letter_of_byte[byte] = letter;
    alphabet.byte_of_letter[letter] = static_cast<int>(byte);
  }
  return alphabet;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) append_character(spelling, kAlphabet.letter_of_byte[static_cast<unsigned char>(byte)]);
  return spelling;
}

std::optional<std::string> bytes_spelled(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Character letter = first_character(spelling);
    if (!letter.valid || letter.code >= kAlphabet.byte_of_letter.size()) return std::nullopt;
    const int byte = kAlphabet.byte_of_letter[letter.code];
    if (byte < 0) return std::nullopt;
    bytes += static_cast<char>(byte);
    spelling.remove_prefix(letter.length);
  }
  return bytes;
}

std::string spell_fallback_byte(unsigned char byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  return {'<', '0', 'x', kDigits[byte / 16], kDigits[byte % 16], '>'};
}

std::optional<char> fallback_byte_spelled(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace depthroute::text
