#include "base/printable.h"

#include <iomanip>
#include <optional>

#include "base/error.h"

namespace depthroute {
namespace {

// The code point that `text` starts with, if it is a control or direction character.
std::optional<unsigned> leading_control(std::string_view text) {
  const auto byte = [text](size_t at) -> unsigned {
    return at < text.size() ? static_cast<unsigned char>(text[at]) : 0;
  };
  if (byte(0) < 0x20 || byte(0) == 0x7F) return byte(0);
  if (byte(0) == 0xC2 && byte(1) >= 0x80 && byte(1) < 0xA0) return byte(1);
  if (byte(0) == 0xD8 && byte(1) == 0x9C) return 0x061C;
  if (byte(0) != 0xE2 || (byte(1) & 0xFEU) != 0x80 || (byte(2) & 0xC0U) != 0x80) return std::nullopt;
  const unsigned point = 0x2000U | ((byte(1) & 1U) << 6U) | (byte(2) & 0x3FU);
  const bool is_direction = point == 0x200E || point == 0x200F || (point >= 0x2028 && point <= 0x202E) ||
                            (point >= 0x2066 && point <= 0x2069);
  return is_direction ? std::optional(point) : std::nullopt;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const std::optional<unsigned> point = leading_control(text);
    if (!point) {
      shown += text.front();
    } else if (*point >= '\t' && *point <= '\r') {
      shown += ' ';
    } else {
      shown += concat("\\u", std::hex, std::setw(4), std::setfill('0'), *point);
    }
    text.remove_prefix(1 + static_cast<size_t>(point >= 0x80U) + static_cast<size_t>(point >= 0x800U));
  }
  return shown;
}

}  // namespace depthroute
