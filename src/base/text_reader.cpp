#include "base/text_reader.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/error.h"

namespace depthroute {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlockBytes = size_t{64} << 10U;

// UTF-32's little-endian mark starts with UTF-16's, so it comes first.
constexpr std::array<std::pair<std::string_view, const char*>, 5> kByteOrderMarks{{
    {"\xEF\xBB\xBF"sv, "UTF-8"},
    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
    {"\xFF\xFE"sv, "UTF-16LE"},
    {"\xFE\xFF"sv, "UTF-16BE"},
}};

iconv_t converter_from(const std::string& encoding) {
  // To iconv, an empty name means the locale's encoding.
  iconv_t converter = encoding.empty() ? nullptr : iconv_open("UTF-8", encoding.c_str());
  require(converter != nullptr && reinterpret_cast<intptr_t>(converter) != -1, "--encoding '", encoding,
          "' is not known; `iconv -l` lists the names, such as cp1252, latin1 and utf-16le");
  return converter;
}

// glibc's iconv lets through the codes past U+10FFFF, which UTF-8 once had.
size_t length_within_unicode(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (static_cast<unsigned char>(text[at]) >= 0xF4 && text.substr(at, 2) >= "\xF4\x90") return at;
  }
  return text.size();
}

}  // namespace

void require_known(const Encoding& encoding) {
  if (encoding) iconv_close(converter_from(*encoding));
}

TextReader::TextReader(std::unique_ptr<ByteSource> source, Encoding encoding, TextUse use)
    : source_(std::move(source)), encoding_(std::move(encoding).value_or("UTF-8")), use_(use) {}

bool TextReader::read(std::string& text) {
  if (peek(1).empty()) {
    if (stuck_) fail_to_decode();
    return false;
  }
  text += decoded_;
  decoded_.clear();
  return true;
}

std::string_view TextReader::peek(size_t bytes) {
  while (decoded_.size() < bytes && !stuck_ && !(exhausted_ && raw_.empty())) decode_more();
  return decoded_;
}

void TextReader::fill() {
  if (exhausted_) return;
  const size_t held = raw_.size();
  raw_.resize(held + kBlockBytes);
  const size_t count = source_->read(std::span(raw_).subspan(held));
  raw_.resize(held + count);
  exhausted_ = count == 0;
}

void TextReader::open_converter() {
  while (raw_.size() < 4 && !exhausted_) fill();
  for (const auto& [mark, encoding] : kByteOrderMarks) {
    if (marked_ || !raw_.starts_with(mark)) continue;
    raw_.erase(0, mark.size());
    encoding_ = encoding;
    marked_ = true;
  }
  converter_.reset(converter_from(encoding_));
}

void TextReader::decode_more() {
  converter_ ? fill() : open_converter();
  // TSCII makes twelve bytes of one, and what does not fit waits for the next call.
  std::string text((3 * raw_.size()) + 16, '\0');
  char* from = raw_.data();
  size_t unread = raw_.size();
  char* to = text.data();
  size_t room = text.size();
  const int obstacle = iconv(converter_.get(), &from, &unread, &to, &room) == SIZE_MAX ? errno : 0;
  // Some encodings hold a letter back until they have seen whether an accent follows.
  if (exhausted_ && unread == 0) iconv(converter_.get(), nullptr, nullptr, &to, &room);
  text.resize(text.size() - room);

  const size_t valid = length_within_unicode(text);
  stuck_ = obstacle == EILSEQ || (obstacle == EINVAL && exhausted_) || valid < text.size();
  raw_.replace(0, raw_.size() - unread, text, valid);
  text.resize(valid);
  if (use_ == TextUse::data) normalise_line_ends(text);
  line_ += std::ranges::count(text, '\n');
  decoded_ += text;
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

void TextReader::fail_to_decode() const {
  const std::string fault = concat(name(), ":", line_, ": the text is not ", encoding_);
  require(!marked_, fault, ", which its byte-order mark promises and --encoding cannot overrule; it may be damaged");
  require(use_ == TextUse::data, fault, "; save the file as UTF-8");
  fail(fault, "; unless the file is damaged, name its encoding, as in --encoding cp1252");
}

}  // namespace depthroute
