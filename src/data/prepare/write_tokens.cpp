#include "data/prepare/write_tokens.h"

#include <utility>

#include "base/pipeline.h"
#include "base/progress.h"
#include "base/strings.h"
#include "data/prepare/passages.h"
#include "data/prepare/shard_writer.h"

namespace depthroute {
namespace {

using Batch = std::vector<Passage>;

// What one batch adds to one split.
struct Encoded {
  std::vector<Token> tokens;
  int64_t documents = 0;
  int64_t bytes = 0;
};

struct EncodedBatch {
  Encoded train;
  Encoded held_out;
};

std::optional<Batch> next_batch(PassageReader& passages) {
  constexpr size_t kBatchBytes = size_t{512} << 10U;
  Batch batch;
  for (size_t bytes = 0; bytes < kBatchBytes; bytes += batch.back().text.size() + sizeof(Passage)) {
    std::optional<Passage> passage = passages.next();
    if (!passage) break;
    batch.push_back(std::move(*passage));
  }
  if (batch.empty()) return std::nullopt;
  return batch;
}

EncodedBatch encode(const Batch& batch, const Tokenizer& tokenizer) {
  EncodedBatch encoded;
  for (const Passage& passage : batch) {
    Encoded& side = passage.held_out ? encoded.held_out : encoded.train;
    const std::vector<Token> tokens = tokenizer.encode_plain(passage.text);
    side.tokens.insert(side.tokens.end(), tokens.begin(), tokens.end());
    side.bytes += std::ssize(passage.text);
    if (!passage.ends_document) continue;
    side.tokens.push_back(tokenizer.end_of_text().value());
    ++side.documents;
  }
  return encoded;
}

void store(const Encoded& encoded, ShardWriter& writer, Manifest::Split& split) {
  writer.append(encoded.tokens);
  split.documents += encoded.documents;
  split.bytes += encoded.bytes;
  split.tokens += std::ssize(encoded.tokens);
}

}  // namespace

Manifest write_tokens(Spool& spool, const SplitPlan& plan, const Tokenizer& tokenizer, const Path& folder,
                      int threads) {
  Manifest manifest{.vocabulary = tokenizer.size(), .train = {}, .held_out = {}};
  ShardWriter train(folder, "tokens_train", manifest.vocabulary);
  ShardWriter held_out(folder, "tokens_val", manifest.vocabulary);
  PassageReader passages(spool, plan);
  Progress progress("tokenizing", spool.bytes());
  run_pipeline(
      threads, [&] { return next_batch(passages); }, [&](const Batch& batch) { return encode(batch, tokenizer); },
      [&](const EncodedBatch& encoded) {
        store(encoded.train, train, manifest.train);
        store(encoded.held_out, held_out, manifest.held_out);
        progress.update(manifest.train.bytes + manifest.held_out.bytes,
                        format_count(manifest.train.tokens + manifest.held_out.tokens) + " tokens");
      });
  manifest.train.files = train.finish();
  manifest.held_out.files = held_out.finish();
  return manifest;
}

}  // namespace depthroute
