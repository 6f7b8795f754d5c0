#pragma once

#include <vector>

#include "base/text_reader.h"
#include "data/corpus/document_sink.h"
#include "data/corpus/file_list.h"
#include "data/corpus/records.h"
#include "data/corpus/tally.h"

namespace depthroute {

// A text file is one document, without the blank lines around it and with one newline at its end. The text field of
// each JSON record or table's row is one document, exactly as it stands. Blank documents are left out.
// A fault in any file is an Error, and so is a folder of which more is skipped than read.
// Returns the number of files that it began before the sink was full.
size_t read_corpus(const std::vector<CorpusFile>& files, const RecordFields& fields, DocumentSink& sink, Tally& tally,
                   const Encoding& encoding = {});

}  // namespace depthroute
