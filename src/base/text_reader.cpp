#include "base/text_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/progress.h"

namespace depthroute {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlockBytes = size_t{64} << 10U;
constexpr char32_t kReplacement = 0xFFFD;

// Bytes 0x80 to 0x9F. The other bytes of Windows-1252, and the five that it leaves out, are their own code points.
constexpr std::u32string_view kWindows1252 =
    U"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F"
    U"\x90‘’“”•–—˜™š›œ\x9DžŸ";

char32_t byte_at(std::string_view bytes, size_t index) { return static_cast<unsigned char>(bytes[index]); }

char32_t from_windows_1252(char32_t byte) { return byte >= 0x80 && byte < 0xA0 ? kWindows1252[byte - 0x80] : byte; }

void append_utf8(char32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const unsigned followers = 1U + static_cast<unsigned>(code >= 0x800) + static_cast<unsigned>(code >= 0x10000);
  text += static_cast<char>((0xFF80U >> followers) | (code >> (6 * followers)));
  for (unsigned left = followers; left-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * left)) & 0x3FU));
}

// The length that a first byte announces; 1 for bytes that cannot start a longer character.
size_t announced_length(char32_t lead) {
  if (lead < 0xC2 || lead > 0xF4) return 1;
  if (lead < 0xE0) return 2;
  return lead < 0xF0 ? 3 : 4;
}

// The length of the well-formed UTF-8 character that starts `bytes`, or 0.
size_t utf8_length(std::string_view bytes) {
  const char32_t lead = byte_at(bytes, 0);
  if (lead < 0x80) return 1;
  const size_t length = announced_length(lead);
  if (length == 1 || length > bytes.size()) return 0;
  for (size_t index = 1; index < length; ++index) {
    if ((byte_at(bytes, index) & 0xC0U) != 0x80) return 0;
  }
  const char32_t second = byte_at(bytes, 1);
  const bool overlong = (lead == 0xE0 && second < 0xA0) || (lead == 0xF0 && second < 0x90);
  const bool not_a_scalar = (lead == 0xED && second > 0x9F) || (lead == 0xF4 && second > 0x8F);
  return overlong || not_a_scalar ? 0 : length;
}

// Leaves off a last character that more bytes may complete.
std::string_view without_unfinished_character(std::string_view bytes) {
  for (size_t back = 1; back <= std::min<size_t>(3, bytes.size()); ++back) {
    const char32_t byte = byte_at(bytes, bytes.size() - back);
    if (announced_length(byte) > back) return bytes.substr(0, bytes.size() - back);
    if ((byte & 0xC0U) != 0x80) break;
  }
  return bytes;
}

struct Census {
  size_t long_characters = 0;
  size_t stray_bytes = 0;
};

Census take_census(std::string_view bytes) {
  Census census;
  for (size_t at = 0; at < bytes.size();) {
    if (byte_at(bytes, at) < 0x80) {
      ++at;
      continue;
    }
    const size_t length = utf8_length(bytes.substr(at));
    ++(length == 0 ? census.stray_bytes : census.long_characters);
    at += std::max<size_t>(length, 1);
  }
  return census;
}

// UTF-16 without a mark shows as printable ASCII with a zero in every other byte.
bool looks_like_utf16(std::string_view bytes, size_t high_byte) {
  const size_t units = std::min<size_t>(bytes.size() / 2, 512);
  size_t printable = 0;
  for (size_t unit = 0; unit < units; ++unit) {
    if (byte_at(bytes, 2 * unit + high_byte) != 0) continue;
    const char32_t low = byte_at(bytes, 2 * unit + 1 - high_byte);
    if (low < 0x20 && (low < '\t' || low > '\r')) return false;
    printable += static_cast<size_t>(low < 0x7F);
  }
  return units >= 2 && 2 * printable > units;
}

bool is_surrogate(char32_t code) { return code >= 0xD800 && code < 0xE000; }

}  // namespace

TextReader::TextReader(std::unique_ptr<ByteSource> source, LineEnds line_ends)
    : source_(std::move(source)), line_ends_(line_ends) {}

bool TextReader::read(std::string& text) {
  if (peek(1).empty()) return false;
  text += decoded_;
  decoded_.clear();
  return true;
}

std::string_view TextReader::peek(size_t bytes) {
  while (decoded_.size() < bytes && !(exhausted_ && raw_.empty())) decode_more();
  return decoded_;
}

void TextReader::warn_if_guessed() const {
  if (guessed_bytes_ > 0) warn(concat(name(), " is not UTF-8, and was read as Windows-1252"));
}

void TextReader::fill() {
  if (exhausted_) return;
  const size_t held = raw_.size();
  raw_.resize(held + kBlockBytes);
  const size_t count = source_->read(std::span(raw_).subspan(held));
  raw_.resize(held + count);
  exhausted_ = count == 0;
}

void TextReader::detect_encoding() {
  // UTF-32's little-endian mark starts with UTF-16's, so it comes first.
  static constexpr std::array<std::pair<std::string_view, Encoding>, 5> kMarks{{
      {"\xEF\xBB\xBF"sv, Encoding::utf8},
      {"\xFF\xFE\0\0"sv, Encoding::utf32_little},
      {"\0\0\xFE\xFF"sv, Encoding::utf32_big},
      {"\xFF\xFE"sv, Encoding::utf16_little},
      {"\xFE\xFF"sv, Encoding::utf16_big},
  }};
  while (raw_.size() < 4 && !exhausted_) fill();
  for (const auto& [mark, encoding] : kMarks) {
    if (!raw_.starts_with(mark)) continue;
    raw_.erase(0, mark.size());
    encoding_ = encoding;
    return;
  }
  encoding_ = Encoding::utf8;
  if (looks_like_utf16(raw_, 1)) encoding_ = Encoding::utf16_little;
  if (looks_like_utf16(raw_, 0)) encoding_ = Encoding::utf16_big;
}

void TextReader::decode_more() {
  if (encoding_ == Encoding::undecided) {
    detect_encoding();
  } else {
    fill();
  }
  std::string text;
  raw_.erase(0, encoding_ == Encoding::utf8 ? decode_narrow(text) : decode_wide(text));
  if (line_ends_ == LineEnds::normalise) normalise_line_ends(text);
  decoded_ += text;
}

size_t TextReader::decode_narrow(std::string& text) {
  const std::string_view bytes = exhausted_ ? std::string_view(raw_) : without_unfinished_character(raw_);
  const Census census = take_census(bytes);
  if (census.stray_bytes == 0) {
    text = bytes;
    return bytes.size();
  }
  // Among mostly stray bytes, a well-formed pair is an accident, as in German ß“.
  const bool all_legacy = census.stray_bytes > census.long_characters;
  for (size_t at = 0; at < bytes.size();) {
    const char32_t byte = byte_at(bytes, at);
    const size_t length = all_legacy && byte >= 0x80 ? 0 : utf8_length(bytes.substr(at));
    if (length == 0) {
      append_utf8(from_windows_1252(byte), text);
      ++guessed_bytes_;
    }
    text += bytes.substr(at, length);
    at += std::max<size_t>(length, 1);
  }
  return bytes.size();
}

size_t TextReader::decode_wide(std::string& text) const {
  const size_t width = encoding_ == Encoding::utf16_little || encoding_ == Encoding::utf16_big ? 2 : 4;
  const bool big_endian = encoding_ == Encoding::utf16_big || encoding_ == Encoding::utf32_big;
  const auto unit_at = [&](size_t at) {
    char32_t unit = 0;
    for (size_t index = 0; index < width; ++index) {
      unit = (unit << 8U) | byte_at(raw_, at + (big_endian ? index : width - 1 - index));
    }
    return unit;
  };
  size_t at = 0;
  for (; at + width <= raw_.size(); at += width) {
    char32_t code = unit_at(at);
    if (width == 2 && code >= 0xD800 && code < 0xDC00) {
      const bool has_next = at + 4 <= raw_.size();
      if (!has_next && !exhausted_) break;
      if (const char32_t low = has_next ? unit_at(at + 2) : 0; low >= 0xDC00 && low < 0xE000) {
        code = 0x10000 + ((code - 0xD800) << 10U) + (low - 0xDC00);
        at += 2;
      }
    }
    append_utf8(is_surrogate(code) || code > 0x10FFFF ? kReplacement : code, text);
  }
  if (!exhausted_ || at == raw_.size()) return at;
  append_utf8(kReplacement, text);
  return raw_.size();
}

void TextReader::normalise_line_ends(std::string& text) {
  if (!after_carriage_return_ && text.find('\r') == std::string::npos) return;
  size_t kept = 0;
  for (const char letter : text) {
    if (letter != '\n' || !after_carriage_return_) text[kept++] = letter == '\r' ? '\n' : letter;
    after_carriage_return_ = letter == '\r';
  }
  text.resize(kept);
}

}  // namespace depthroute
