#include "infer/document_end.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"

namespace depthroute {

int64_t document_end_token(std::optional<int64_t> given, const TokenSequence& tokens,
                           const std::optional<Tokenizer>& tokenizer, const ModelConfig& model) {
  constexpr int64_t kMostSearched = 1 << 22;
  require(given < model.vocab, "--end-token ", given.value_or(0), " is outside the vocabulary of ", model.vocab);
  if (!given && tokenizer) given = tokenizer->end_of_text();
  const std::vector<int64_t> named = given ? std::vector{*given} : model.eos_tokens;
  require(!named.empty(), "--mask-documents needs the token that ends a document, which neither ", tokens.name(),
          " nor the model names; give --end-token ID (GPT-2's is 50256), or --no-mask-documents");
  std::vector<int64_t> sample(std::min(tokens.size(), kMostSearched));
  tokens.read(0, sample);
  std::vector<int64_t> found = named;
  std::erase_if(found, [&sample](int64_t token) { return std::ranges::find(sample, token) == sample.end(); });
  if (found.size() > 1) {
    fail("the model names several end tokens, and ", tokens.name(), " holds both ", found[0], " and ", found[1],
         "; say with --end-token ID which ends a document");
  }
  if (!found.empty()) return found.front();
  warn(concat("no document ends in the first ", format_count(std::ssize(sample)), " tokens of ", tokens.name(),
              ", which lack the token ", named.front(), "; --end-token ID names another"));
  return named.front();
}

}  // namespace depthroute
