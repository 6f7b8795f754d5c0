#pragma once

#include <cstddef>

#include "base/error.h"
#include "base/strings.h"
#include "data/input_file.h"

namespace depthroute {

// Where a file keeps its tokens: one run of little-endian integers, up to its end.
struct TokenLayout {
  size_t offset;
  size_t tokens;
  size_t token_bytes;
  bool is_signed = false;
};

// Fails unless the file ends where its tokens do. `source` ("its header") is what gave the layout.
inline TokenLayout checked_against_size(const TokenLayout& layout, const InputFile& file, std::string_view source) {
  require(file.size() >= layout.offset, file.path(), " is truncated: it ends inside its header");
  const size_t bytes = file.size() - layout.offset;
  const size_t held = bytes / layout.token_bytes;
  const std::string promised = format_count(static_cast<int64_t>(layout.tokens));
  require(held >= layout.tokens, file.path(), " is truncated: ", source, " promises ", promised,
          " tokens, but it holds ", format_count(static_cast<int64_t>(held)));
  const size_t surplus = bytes - (layout.tokens * layout.token_bytes);
  require(surplus == 0, file.path(), " is longer than ", source, " says: ", surplus, " bytes follow its ", promised,
          " tokens");
  return layout;
}

}  // namespace depthroute
