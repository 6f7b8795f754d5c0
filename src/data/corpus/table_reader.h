#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/python_script.h"
#include "base/text_reader.h"
#include "data/corpus/file_list.h"
#include "data/corpus/records.h"

namespace depthroute {

enum class TableFormat : uint8_t { csv, parquet, arrow };

// Streams the rows of tables of one format, which a script decodes in a child process.
class TableReader {
 public:
  TableReader(TableFormat format, const RecordFields& fields);

  // The file before must have been read to its end. Parquet and Arrow are opened by the script.
  void open(const CorpusFile& file);
  // The script asks for CSV's text as it goes. False if the text column is optional, and is missing.
  bool open(TextReader& text, bool is_column_optional);
  // `record` is valid until the next call.
  bool next(Record& record);
  // "file, row N" of the row last returned, counted from 1.
  std::string origin() const;
  // About how many of a Parquet or Arrow file's bytes have been read.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  void begin(Json request, std::string name, TextReader* text);
  bool receive();
  bool next_batch();

  PythonScript script_;
  std::vector<std::string> fields_;
  std::string name_;
  TextReader* text_ = nullptr;
  int64_t bytes_read_ = 0;
  int64_t rows_read_ = 0;
  std::string message_;
  std::vector<Record> batch_;
  size_t taken_ = 0;
};

}  // namespace depthroute
