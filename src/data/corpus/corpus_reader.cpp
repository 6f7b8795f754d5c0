#include "data/corpus/corpus_reader.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/lines.h"
#include "base/progress.h"
#include "base/random.h"
#include "base/strings.h"
#include "data/corpus/decompress.h"
#include "data/corpus/file_kind.h"
#include "data/corpus/file_names.h"
#include "data/corpus/hub_files.h"
#include "data/corpus/json_values.h"
#include "data/corpus/table_reader.h"

namespace depthroute {
namespace {

constexpr size_t kLongestDomain = 200;

// Progress in bytes as they lie on disk, which is the only total known beforehand, or towards the sink's limit.
class Meter {
 public:
  Meter(const std::vector<CorpusFile>& files, const DocumentSink& sink)
      : total_(total_bytes(files)), progress_("reading", total_), sink_(&sink) {}

  int64_t done() const { return done_; }
  void advance_to(int64_t done) {
    done_ = done;
    const auto filled = static_cast<int64_t>(std::min(1.0, sink_->fullness()) * static_cast<double>(total_));
    progress_.update(std::max(done_, filled), format_bytes(done_));
  }

 private:
  static int64_t total_bytes(const std::vector<CorpusFile>& files) {
    int64_t total = 0;
    for (const CorpusFile& file : files) total += file.bytes;
    return total;
  }

  int64_t total_;
  Progress progress_;
  const DocumentSink* sink_;
  int64_t done_ = 0;
};

class MeteredSource final : public ByteSource {
 public:
  MeteredSource(std::unique_ptr<ByteSource> source, Meter& meter) : source_(std::move(source)), meter_(&meter) {}

  size_t read(std::span<char> buffer) override {
    const size_t count = source_->read(buffer);
    meter_->advance_to(meter_->done() + static_cast<int64_t>(count));
    return count;
  }
  std::string name() const override { return source_->name(); }

 private:
  std::unique_ptr<ByteSource> source_;
  Meter* meter_;
};

void require_unchanged(const CorpusFile& file) {
  struct stat status{};
  const bool is_same = !file.stamp || (stat(file.path.c_str(), &status) == 0 && FileStamp::of(status) == *file.stamp);
  require(is_same, file.path, " changed while the corpus was being read");
}

// What one input gave, so that a README cannot pass for the corpus that lay unread beside it.
class Yield {
 public:
  void add_text(const CorpusFile& file, int64_t bytes) {
    (is_named_as_paperwork(file.path) && !file.named ? paperwork_ : text_) += bytes;
  }

  // Images and programs lie beside most text, so `may_be_text` is false for them.
  void add_skipped(const CorpusFile& file, const std::string& cause, bool may_be_text) {
    if (may_be_text) lost_ += file.bytes;
    const std::pair rank(may_be_text, file.bytes);
    if (rank <= worst_rank_) return;
    worst_rank_ = rank;
    worst_ = concat(file.path, " (", format_bytes(file.bytes), ") is ", cause);
  }

  void require_enough(const std::string& input) const {
    if (worst_.empty() || (lost_ <= text_ + paperwork_ && (text_ > 0 || paperwork_ == 0))) return;
    fail("most of ", input, " would go unread: ", worst_, "; to go on with the other ",
         format_bytes(text_ + paperwork_), ", choose files with --include or --exclude");
  }

 private:
  int64_t text_ = 0;
  int64_t paperwork_ = 0;
  int64_t lost_ = 0;
  std::pair<bool, int64_t> worst_rank_{false, -1};
  std::string worst_;
};

class CorpusReader {
 public:
  CorpusReader(const std::vector<CorpusFile>& files, const RecordFields& fields, const Encoding& encoding,
               DocumentSink& sink, Tally& tally)
      : fields_(&fields), encoding_(&encoding), sink_(&sink), tally_(&tally), meter_(files, sink) {
    for (const CorpusFile& file : files) {
      if (file.stamp && !is_named_as_code(file.path)) ++namesakes_[without_extension(file.path)];
    }
  }

  void read(const CorpusFile& file) {
    const int64_t end = meter_.done() + file.bytes;
    file_ = &file;
    text_bytes_ = 0;
    content_.reset();
    // a.jsonl.gz or a.parquet beside a.jsonl may be a copy of it.
    if (file.stamp && namesakes_[without_extension(file.path)] > 1)
      content_.emplace(hash_bytes(without_extension(file.path).native()));
    sink_->mark();
    try {
      read_by_kind();
    } catch (const SinkFailure&) {
      throw;
    } catch (const Error& error) {
      require_unchanged(file);
      if (file.named) throw;
      fail(error.what(), " (--exclude leaves a file out)");
    }
    require_unchanged(file);
    if (content_ && text_bytes_ > 0 && !contents_.insert(content_->result()).second) {
      sink_->rewind();
      tally_->add("skipped as a copy of the file of the same name in another format", file.path);
    }
    yields_[file.input].add_text(file, text_bytes_);
    meter_.advance_to(std::max(end, meter_.done()));
  }

  void finish() const {
    for (const auto& [input, yield] : yields_) {
      if (!sink_->is_full() || input != file_->input) yield.require_enough(input);
    }
    if (sink_->is_full() || file_ == nullptr) return;
    require(saw_records_ || fields_->text == RecordFields{}.text,
            "--text-field applies to JSON and tables, and the inputs are plain text");
    require(saw_encoded_ || !*encoding_,
            "--encoding applies to text, JSON and CSV, and the inputs are Parquet or Arrow");
  }

 private:
  void read_by_kind() {
    using Layout = FileKind::Layout;
    if (file_->on_hub && is_named_as_parquet(file_->path)) return read_columns(TableFormat::parquet);
    if (file_->on_hub && is_named_as_arrow(file_->path)) return read_columns(TableFormat::arrow);
    require(!file_->stamp || file_->bytes > 0 || !is_named_as_compressed(file_->path), file_->path,
            " is truncated: it has no bytes");
    auto bytes = file_->on_hub ? downloads_.open(*file_) : open_bytes(file_->path);
    TextReader text(decompressed(std::make_unique<MeteredSource>(std::move(bytes), meter_)), *encoding_);
    const FileKind kind = judge_file(*file_, text);
    saw_encoded_ = saw_encoded_ || (kind.layout != Layout::parquet && kind.layout != Layout::arrow);
    switch (kind.layout) {
      case Layout::binary:
      case Layout::unsupported:
        require(!file_->named, "cannot read ", text.name(), " as text: it is ", kind.description);
        return skip(kind.description, text.name(),
                    kind.layout == Layout::unsupported || extension_of(file_->path).empty());
      case Layout::parquet:
        return read_columns(TableFormat::parquet);
      case Layout::arrow:
        return read_columns(TableFormat::arrow);
      case Layout::csv:
        return read_csv(text, kind);
      case Layout::text:
        return read_text(text);
      case Layout::json_lines:
        return read_json(LineReader(text), kind);
      case Layout::json_values:
        return read_json(JsonValueReader(text), kind);
    }
  }

  void skip(const std::string& cause, const std::string& origin, bool may_be_text = true) {
    tally_->add("skipped as " + cause, origin);
    yields_[file_->input].add_skipped(*file_, cause, may_be_text);
  }

  // A possible copy is known only at its end.
  bool wants_more() const { return content_ || !sink_->is_full(); }

  void append(std::string_view text) {
    sink_->append(text);
    text_bytes_ += std::ssize(text);
    if (!content_) return;
    for (const char byte : text) content_->add(byte);
  }

  void read_text(TextReader& text) {
    constexpr size_t kLongestHeldSpace = size_t{1} << 20U;
    if (fields_->domain) {
      require(!file_->named, text.name(), " is plain text, which has no fields for --domain-field");
      return skip("plain text, which has no fields for --domain-field", text.name(),
                  !is_named_as_paperwork(file_->path));
    }
    bool started = false;
    std::string held;  // space is passed on only once something follows it
    while (wants_more() && text.read(held)) {
      require(held.find('\0') == std::string::npos, text.name(),
              " is damaged: it starts as text but goes on as binary data (it has a zero byte)");
      const std::string_view content = trim(held);
      if (content.empty() && held.size() < kLongestHeldSpace) continue;
      const size_t first = content.empty() ? held.size() : static_cast<size_t>(content.data() - held.data());
      const size_t start = started ? 0 : held.rfind('\n', first) + 1;
      const size_t end = first + content.size();
      started = started || !content.empty();
      if (started) append(std::string_view(held).substr(start, end - start));
      held.erase(0, end);
    }
    if (!started) return skip("blank", text.name(), /*may_be_text=*/false);
    append("\n");
    sink_->end_document(file_->domain);
  }

  template <typename Rows>
  void read_json(Rows rows, const FileKind& kind) {
    JsonRecordParser parser(*fields_);
    std::string row;
    bool more = rows.next(row);
    if (!more) return skip("blank", file_->path, /*may_be_text=*/false);
    if (kind.may_be_settings && !parser.has_text(row)) {
      // If a record nearby has text, this is data after all, and the first record is at fault.
      constexpr int kRecordsToJudge = 100;
      const std::string origin = rows.origin();
      std::string later;
      for (int count = 0; count < kRecordsToJudge && rows.next(later); ++count) {
        if (parser.has_text(later)) parser.parse(row, origin);
      }
      return skip(concat("JSON without the text field '", fields_->text, "' (see --text-field)"), origin);
    }
    for (; more; more = wants_more() && rows.next(row)) add_record(parser.parse(row, rows.origin()), rows);
  }

  TableReader& table_reader(TableFormat format) { return tables_.try_emplace(format, format, *fields_).first->second; }

  void read_csv(TextReader& text, const FileKind& kind) {
    if (text.peek(1).empty() && text.undecodable().empty()) return skip("blank", text.name(), /*may_be_text=*/false);
    TableReader& table = table_reader(TableFormat::csv);
    if (!table.open(text, kind.may_be_settings)) {
      return skip(concat("a table without the column '", fields_->text, "' (see --text-field)"), text.name());
    }
    for (Record record; wants_more() && table.next(record);) add_record(record, table);
  }

  void read_columns(TableFormat format) {
    std::error_code unreadable;
    require(file_->on_hub || std::filesystem::is_regular_file(file_->path, unreadable), "cannot read ", file_->path,
            ": Parquet and Arrow are read from their end, so it must be a file and not a pipe");
    TableReader& table = table_reader(format);
    table.open(*file_);
    const int64_t start = meter_.done();
    int64_t rows = 0;
    for (Record record; wants_more() && table.next(record);) {
      add_record(record, table);
      if (++rows % 256 == 0) meter_.advance_to(start + table.bytes_read());
    }
  }

  template <typename Rows>
  void add_record(const Record& record, const Rows& rows) {
    saw_records_ = true;
    if (trim(record.text).empty()) return skip("blank", rows.origin(), /*may_be_text=*/false);
    if (record.domain.size() > kLongestDomain) {
      fail(rows.origin(), ": '", *fields_->domain, "' is too long for a domain's name, at over ", kLongestDomain,
           " bytes; choose another --domain-field");
    }
    append(record.text);
    sink_->end_document(fields_->domain ? domain_name(record.domain) : file_->domain);
  }

  const RecordFields* fields_;
  const Encoding* encoding_;
  DocumentSink* sink_;
  Tally* tally_;
  Meter meter_;
  HubDownloads downloads_;
  std::map<TableFormat, TableReader> tables_;
  std::map<std::string, Yield> yields_;  // by input
  std::map<Path, int64_t> namesakes_;
  std::set<uint64_t> contents_;  // of the namesakes read so far
  bool saw_records_ = false;
  bool saw_encoded_ = false;
  // Of the file at hand.
  const CorpusFile* file_ = nullptr;
  int64_t text_bytes_ = 0;
  std::optional<Hasher> content_;
};

}  // namespace

size_t read_corpus(const std::vector<CorpusFile>& files, const RecordFields& fields, DocumentSink& sink, Tally& tally,
                   const Encoding& encoding) {
  CorpusReader reader(files, fields, encoding, sink, tally);
  size_t begun = 0;
  while (begun < files.size() && !sink.is_full()) reader.read(files[begun++]);
  reader.finish();
  return begun;
}

}  // namespace depthroute
