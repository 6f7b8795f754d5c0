#pragma once

#include <cstdint>
#include <string_view>

#include "base/random.h"
#include "data/corpus/corpus_reader.h"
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
  };

  explicit Spool(const Path& folder) : text_(folder), index_(folder) {}

  void append(std::string_view text) override;
  void end_document() override;

  int64_t bytes() const { return text_.size(); }
  int64_t documents() const { return index_.size() / static_cast<int64_t>(sizeof(Document)); }
  Document document(int64_t index);
  // Valid until the next call.
  std::string_view text(int64_t begin, int64_t end) { return text_.read(begin, end - begin); }

 private:
  ScratchFile text_;
  ScratchFile index_;
  int64_t document_begin_ = 0;
  Hasher hasher_;
};

}  // namespace depthroute
