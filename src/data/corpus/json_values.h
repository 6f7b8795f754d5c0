#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/text_reader.h"

namespace depthroute {

// Streams the elements of a top-level JSON array, or else the top-level values, however they lie over lines.
// It finds only where each ends, and leaves the parsing to the caller.
class JsonValueReader {
 public:
  explicit JsonValueReader(TextReader& text) : text_(&text) {}

  bool next(std::string& value);
  // "file:line" of the start of the value last returned.
  std::string origin() const;

 private:
  std::optional<char> peek();
  char take();
  std::optional<char> peek_past_space();
  bool find_value();
  void copy_value(std::string& value);

  TextReader* text_;
  std::string buffer_;
  size_t at_ = 0;
  int64_t line_ = 1;
  int64_t value_line_ = 1;
  bool in_array_ = false;
};

}  // namespace depthroute
