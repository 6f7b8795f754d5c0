#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/text_reader.h"
#include "data/corpus/file_list.h"

namespace depthroute {

struct FileKind {
  enum class Layout : uint8_t { text, json_lines, json_values, csv, parquet, arrow, binary, unsupported };

  Layout layout = Layout::text;
  // For the last two: what it is, and what to do about it.
  std::string description = {};
  // It is JSON or CSV, but nothing says that it holds a corpus: it may be some project's settings or results.
  bool may_be_settings = false;
};

// Whether JSON that starts so is an array of objects or is indented, and so is not one record to a line.
bool is_json_over_lines(std::string_view head);

// Judges a file by its name and its first bytes, and consumes none of them. A placeholder, and a file that is not what
// its name says, is an Error.
FileKind judge_file(const CorpusFile& file, TextReader& text);

}  // namespace depthroute
