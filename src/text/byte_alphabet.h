#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace depthroute::text {

// A byte-level vocabulary spells each byte as one printable character: a space is "Ġ".
std::string spell_bytes(std::string_view bytes);
// Nothing if a character is outside that alphabet.
std::optional<std::string> bytes_spelled(std::string_view spelling);

// A SentencePiece vocabulary spells a byte that no other token covers as "<0x0A>".
std::string spell_fallback_byte(unsigned char byte);
std::optional<char> fallback_byte_spelled(std::string_view spelling);

}  // namespace depthroute::text
