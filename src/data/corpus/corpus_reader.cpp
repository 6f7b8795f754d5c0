#include "data/corpus/corpus_reader.h"

#include <memory>

#include "base/error.h"
#include "base/json.h"
#include "base/lines.h"
#include "base/progress.h"
#include "base/strings.h"
#include "data/corpus/decompress.h"
#include "data/corpus/file_kind.h"
#include "data/corpus/json_values.h"

namespace depthroute {
namespace {

// Progress in bytes as they lie on disk, which is the only total known beforehand.
class Meter {
 public:
  explicit Meter(const std::vector<CorpusFile>& files) : progress_("reading", total_bytes(files)) {}

  void add(size_t bytes) {
    done_ += static_cast<int64_t>(bytes);
    progress_.update(done_, format_bytes(done_));
  }

 private:
  static int64_t total_bytes(const std::vector<CorpusFile>& files) {
    int64_t total = 0;
    for (const CorpusFile& file : files) total += file.bytes;
    return total;
  }

  Progress progress_;
  int64_t done_ = 0;
};

class MeteredFile final : public ByteSource {
 public:
  MeteredFile(const Path& path, Meter& meter) : source_(open_bytes(path)), meter_(&meter) {}

  size_t read(std::span<char> buffer) override {
    const size_t count = source_->read(buffer);
    meter_->add(count);
    return count;
  }
  std::string name() const override { return source_->name(); }

 private:
  std::unique_ptr<ByteSource> source_;
  Meter* meter_;
};

void read_text(TextReader& text, DocumentSink& sink, Tally& tally) {
  constexpr size_t kLongestHeldSpace = size_t{1} << 20U;
  bool started = false;
  std::string held;  // space is passed on only once something follows it
  while (text.read(held)) {
    require(held.find('\0') == std::string::npos, text.name(),
            " starts as text but goes on as binary data (it has a zero byte)");
    const std::string_view content = trim(held);
    if (content.empty() && held.size() < kLongestHeldSpace) continue;
    const size_t first = content.empty() ? held.size() : static_cast<size_t>(content.data() - held.data());
    const size_t start = started ? 0 : held.rfind('\n', first) + 1;
    const size_t end = first + content.size();
    started = started || !content.empty();
    if (started) sink.append(std::string_view(held).substr(start, end - start));
    held.erase(0, end);
  }
  if (!started) return tally.add("skipped as blank", text.name());
  sink.append("\n");
  sink.end_document();
}

bool is_record_with(const std::string& row, const std::string& field) {
  try {
    const Json record = parse_json(row, {});
    return record.contains(field) && (record.at(field).is_string() || record.at(field).is_null());
  } catch (const InvalidJson&) {
    return false;
  }
}

std::string list_fields(const Json& record) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> names;
  for (auto entry = record.begin(); entry != record.end() && names.size() < kMostShown; ++entry) {
    names.push_back(concat("'", entry.key().substr(0, 40), "'"));
  }
  return names.empty() ? "none" : join(names, ", ");
}

std::string text_of(const std::string& row, const std::string& origin, const std::string& field) {
  const Json record = parse_json(row, origin);
  const JsonFields fields(record, origin);
  if (!record.contains(field)) {
    fail(origin, ": no field '", field, "' (it has ", list_fields(record), "); choose one with --text-field");
  }
  // Data frames write a missing value as null.
  return fields.get_or<std::string>(field, {});
}

template <typename Rows>
void read_records(Rows rows, const FileKind& kind, const std::string& field, DocumentSink& sink, Tally& tally) {
  std::string row;
  bool more = rows.next(row);
  if (more && kind.may_be_settings && !is_record_with(row, field)) {
    return tally.add(concat("skipped as JSON whose first record has no text field '", field, "' (see --text-field)"),
                     rows.origin());
  }
  for (; more; more = rows.next(row)) {
    const std::string text = text_of(row, rows.origin(), field);
    if (trim(text).empty()) {
      tally.add("skipped as blank", rows.origin());
      continue;
    }
    sink.append(text);
    sink.end_document();
  }
}

void read_documents(const CorpusFile& file, TextReader& text, const std::string& field, DocumentSink& sink,
                    Tally& tally) {
  const FileKind kind = judge_file(file, text, field);
  switch (kind.layout) {
    case FileKind::Layout::unreadable:
      require(!file.named, "cannot read ", text.name(), " as text: it is ", kind.description);
      return tally.add("skipped as " + kind.description, text.name());
    case FileKind::Layout::text:
      read_text(text, sink, tally);
      break;
    case FileKind::Layout::json_lines:
      read_records(LineReader(text), kind, field, sink, tally);
      break;
    case FileKind::Layout::json_values:
      read_records(JsonValueReader(text), kind, field, sink, tally);
      break;
  }
  if (text.guessed_bytes() > 0) tally.add("not UTF-8, so read as Windows-1252", text.name());
}

class NullSink final : public DocumentSink {
 public:
  void append(std::string_view /*text*/) override {}
  void end_document() override {}
};

// A sink cannot take text back, so a file that may be skipped is first read through without one.
bool passes_trial(const CorpusFile& file, const std::string& field, Tally& tally) {
  try {
    TextReader text(decompressed(open_bytes(file.path)));
    NullSink nowhere;
    Tally unreported;
    const FileKind kind = judge_file(file, text, field);
    // Records are the user's data for certain, so a fault in them is an error, however the file was found.
    const bool is_corpus = kind.layout != FileKind::Layout::text && !kind.may_be_settings;
    if (!is_corpus) read_documents(file, text, field, nowhere, unreported);
    return true;
  } catch (const Error& error) {
    tally.add("skipped whole as unreadable", error.what());
    return false;
  }
}

}  // namespace

void read_corpus(const std::vector<CorpusFile>& files, const std::string& text_field, DocumentSink& sink,
                 Tally& tally) {
  Meter meter(files);
  for (const CorpusFile& file : files) {
    if (!file.named && !passes_trial(file, text_field, tally)) {
      meter.add(static_cast<size_t>(file.bytes));
      continue;
    }
    TextReader text(decompressed(std::make_unique<MeteredFile>(file.path, meter)));
    read_documents(file, text, text_field, sink, tally);
  }
}

}  // namespace depthroute
