#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/text_reader.h"

namespace depthroute {

// Streams the non-blank lines of a text. A missing last newline changes nothing.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = 256'000'000;

  explicit LineReader(TextReader& text) : text_(&text) {}

  bool next(std::string& line);
  // "file:number" of the line last returned.
  std::string origin() const;

 private:
  // Valid until the next call.
  std::optional<std::string_view> take_line();
  size_t find_end(size_t from) const;

  TextReader* text_;
  std::string buffer_;
  size_t start_ = 0;
  int64_t number_ = 0;
};

}  // namespace depthroute
