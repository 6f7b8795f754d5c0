#pragma once

#include "data/manifest.h"
#include "data/prepare/split_plan.h"
#include "data/prepare/spool.h"
#include "text/tokenizer.h"

namespace depthroute {

struct CorpusEncoder {
  Tokenizer tokenizer;
  bool with_special = true;  // a special token's spelling becomes that token

  std::vector<Token> encode(std::string_view text, bool continues) const {
    return with_special ? tokenizer.encode_verbatim(text, continues) : tokenizer.encode_plain(text, continues);
  }
};

// Writes both splits' token files into `folder`, with the tokenizer's end-of-text token after each document.
// The training split ends at `most_training_tokens`, within a document if need be, and the held-out split with it.
Manifest write_tokens(Spool& spool, const SplitPlan& plan, const CorpusEncoder& encoder, const Path& folder,
                      int64_t most_training_tokens, int threads);

}  // namespace depthroute
