#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/corpus/file_list.h"
#include "data/corpus/tally.h"

namespace depthroute {

// Receives documents as UTF-8, each in as many parts as it takes.
class DocumentSink {
 public:
  DocumentSink() = default;
  DocumentSink(const DocumentSink&) = delete;
  DocumentSink& operator=(const DocumentSink&) = delete;
  virtual ~DocumentSink() = default;

  virtual void append(std::string_view text) = 0;
  virtual void end_document() = 0;
};

// A text file is one document, without the blank lines around it and with one newline at its end. Each JSON record's
// `text_field` is one document, exactly as it stands. Blank documents are left out.
void read_corpus(const std::vector<CorpusFile>& files, const std::string& text_field, DocumentSink& sink, Tally& tally);

}  // namespace depthroute
