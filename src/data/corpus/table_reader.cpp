#include "data/corpus/table_reader.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace depthroute {
namespace {

struct TableScript {
  const char* name;
  const char* purpose;
};
// In the order of TableFormat.
constexpr std::array<TableScript, 3> kTableScripts{
    {{"delimited", "reading CSV"}, {"parquet", "reading Parquet"}, {"arrow", "reading Arrow"}}};

PythonScript start_script(TableFormat format) {
  const auto [name, purpose] = kTableScripts.at(static_cast<size_t>(format));
  return {name, purpose};
}

std::string_view take(std::string_view& message, int64_t bytes) {
  if (bytes < 0 || bytes > std::ssize(message)) fail("reading a table failed: a batch of rows is malformed");
  const std::string_view taken = message.substr(0, bytes);
  message.remove_prefix(bytes);
  return taken;
}

int64_t take_number(std::string_view& message) {
  int64_t number = 0;
  std::memcpy(&number, take(message, sizeof number).data(), sizeof number);
  return number;
}

// tables.py describes the layout.
void take_column(std::string_view& message, std::vector<Record>& batch, std::string_view Record::* column) {
  int64_t begin = take_number(message);
  std::string_view ends = take(message, std::ssize(batch) * int64_t{sizeof(int64_t)});
  for (Record& record : batch) {
    const int64_t end = take_number(ends);
    record.*column = take(message, end - begin);
    begin = end;
  }
}

}  // namespace

TableReader::TableReader(TableFormat format, const RecordFields& fields)
    : script_(start_script(format)), fields_{fields.text} {
  if (fields.domain) fields_.push_back(*fields.domain);
}

void TableReader::open(const CorpusFile& file) {
  const std::string& path = file.path.native();
  begin({{"path_bytes", std::vector<unsigned char>(path.begin(), path.end())},
         {"remote", file.on_hub},
         {"bytes", file.bytes}},
        path, nullptr);
}

bool TableReader::open(TextReader& text, bool is_column_optional) {
  begin({{"is_column_optional", is_column_optional}}, text.name(), &text);
  return receive();  // the first message says that the columns are there
}

void TableReader::begin(Json request, std::string name, TextReader* text) {
  name_ = std::move(name);
  text_ = text;
  rows_read_ = 0;
  bytes_read_ = 0;
  request["path"] = name_;
  request["fields"] = fields_;
  script_.send(request);
}

// An empty message asks for more text.
bool TableReader::receive() {
  while (script_.receive(message_)) {
    if (!message_.empty() || text_ == nullptr) return true;
    text_->read(message_);
    script_.feed(message_);
  }
  return false;
}

bool TableReader::next(Record& record) {
  if (taken_ == batch_.size() && !next_batch()) return false;
  record = batch_[taken_++];
  ++rows_read_;
  return true;
}

std::string TableReader::origin() const { return name_ + ", row " + std::to_string(rows_read_); }

bool TableReader::next_batch() {
  if (!receive()) return false;
  std::string_view rest = message_;
  bytes_read_ = take_number(rest);
  batch_.assign(take_number(rest), {});
  taken_ = 0;
  take_column(rest, batch_, &Record::text);
  if (fields_.size() > 1) take_column(rest, batch_, &Record::domain);
  return true;
}

}  // namespace depthroute
