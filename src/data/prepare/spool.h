#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "data/corpus/document_sink.h"
#include "data/prepare/scratch_file.h"

namespace depthroute {

// The corpus as clean text on disk. The split and the tokenizer both depend on all of it, and a pipe cannot be read
// twice.
class Spool final : public DocumentSink {
 public:
  struct Document {
    int64_t begin;
    int64_t end;
    // Of everything but the white space, so that copies which differ only in layout count as duplicates.
    uint64_t hash;
    int64_t domain;  // its place in domains()
  };

  explicit Spool(const Path& folder) : text_(folder), index_(folder) {}

  void append(std::string_view text) override;
  void end_document(const std::string& domain) override;
  void mark() override;
  void rewind() override;

  // Makes the corpus seem to end after `bytes`, within a document if need be. A later call may show more again.
  void show_only(int64_t bytes);
  bool hides_text() const { return shown_bytes_ < text_.size(); }

  int64_t bytes() const { return std::min(shown_bytes_, text_.size()); }
  int64_t documents() const {
    return std::min(shown_documents_, index_.size() / static_cast<int64_t>(sizeof(Document)));
  }
  // In the order in which they came. A corpus without domains has one, whose name is empty.
  const std::vector<std::string>& domains() const { return domains_; }
  Document document(int64_t index);
  // Valid until the next call.
  std::string_view text(int64_t begin, int64_t end) { return text_.read(begin, end - begin); }
  // The start of that text, which is all of it or else ends between words after at most `longest` bytes.
  std::string_view piece(int64_t begin, int64_t end, int64_t longest);

 private:
  struct Mark {
    int64_t text_bytes = 0;
    int64_t index_bytes = 0;
    size_t domains = 0;
  };

  int64_t place_of(const std::string& domain);

  ScratchFile text_;
  ScratchFile index_;
  int64_t document_begin_ = 0;
  Hasher hasher_;
  std::vector<std::string> domains_;
  Mark mark_;
  int64_t shown_bytes_ = INT64_MAX;
  int64_t shown_documents_ = INT64_MAX;
};

}  // namespace depthroute
