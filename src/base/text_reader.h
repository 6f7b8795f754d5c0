#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/byte_source.h"

namespace depthroute {

enum class LineEnds : uint8_t { keep, normalise };

// Streams text as valid UTF-8, however it was saved: UTF-8, UTF-16 or UTF-32, with a byte-order mark or (the first
// two) without. Bytes that are not UTF-8 are read as Windows-1252, which is a guess that callers should report.
// Normalised line ends are LF, for CRLF and CR too.
class TextReader {
 public:
  explicit TextReader(std::unique_ptr<ByteSource> source, LineEnds line_ends = LineEnds::normalise);

  // Appends some whole characters to `text`. Returns false, with nothing appended, at the end.
  bool read(std::string& text);
  // The start of what has yet to be read: at least `bytes` of it, unless there is less.
  std::string_view peek(size_t bytes);

  std::string name() const { return source_->name(); }
  // How many bytes have been read as Windows-1252 so far.
  int64_t guessed_bytes() const { return guessed_bytes_; }
  void warn_if_guessed() const;

 private:
  enum class Encoding : uint8_t { undecided, utf8, utf16_little, utf16_big, utf32_little, utf32_big };

  void fill();
  void detect_encoding();
  void decode_more();
  size_t decode_narrow(std::string& text);
  size_t decode_wide(std::string& text) const;
  void normalise_line_ends(std::string& text);

  std::unique_ptr<ByteSource> source_;
  LineEnds line_ends_;
  Encoding encoding_ = Encoding::undecided;
  std::string raw_;
  std::string decoded_;
  bool exhausted_ = false;
  bool after_carriage_return_ = false;
  int64_t guessed_bytes_ = 0;
};

}  // namespace depthroute
