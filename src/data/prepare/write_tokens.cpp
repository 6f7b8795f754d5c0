#include "data/prepare/write_tokens.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <iomanip>
#include <span>
#include <utility>

#include "base/pipeline.h"
#include "base/progress.h"
#include "base/strings.h"
#include "data/prepare/passages.h"
#include "data/prepare/shard_writer.h"

namespace depthroute {
namespace {

using Batch = std::vector<Passage>;

struct Encoded {
  std::vector<Token> tokens;
  int64_t bytes = 0;
  int64_t document = 0;
  int64_t domain = 0;
  bool held_out = false;
  bool ends_document = false;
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

Encoded encode(const Passage& passage, const CorpusEncoder& encoder) {
  const Tokenizer& tokenizer = encoder.tokenizer;
  Encoded encoded{.tokens = encoder.encode(passage.text, /*continues=*/!passage.starts_document),
                  .bytes = std::ssize(passage.text),
                  .document = passage.document,
                  .domain = passage.domain,
                  .held_out = passage.held_out,
                  .ends_document = passage.ends_document};
  const std::span<const Token> start = tokenizer.start_of_text();
  if (passage.starts_document) encoded.tokens.insert(encoded.tokens.begin(), start.begin(), start.end());
  if (passage.ends_document) encoded.tokens.push_back(tokenizer.end_of_text().value());
  return encoded;
}

// Ends the document within `tokens` tokens.
Encoded cut_short(Encoded encoded, int64_t tokens, const Tokenizer& tokenizer) {
  encoded.tokens.resize(tokens - 1);
  encoded.bytes = 0;
  Token previous = tokenizer.end_of_text().value();
  for (const Token token : encoded.tokens) encoded.bytes += tokenizer.text_bytes(std::exchange(previous, token), token);
  encoded.tokens.push_back(tokenizer.end_of_text().value());
  encoded.ends_document = true;
  return encoded;
}

void count(const Encoded& encoded, Manifest::Split& split) {
  split.documents += static_cast<int64_t>(encoded.ends_document);
  split.bytes += encoded.bytes;
  split.tokens += std::ssize(encoded.tokens);
}

// The training tokens go to one series of files, and each domain's held-out tokens to a series of their own.
class TokenFolder {
 public:
  TokenFolder(const Path& folder, const std::vector<std::string>& domains, int64_t vocabulary)
      : manifest_{.vocabulary = vocabulary, .train = {}, .held_out = {}}, train_(folder, "tokens_train", vocabulary) {
    for (const std::string& name : domains) {
      const auto rank = std::ranges::count_if(domains, [&name](const std::string& other) { return other < name; });
      const std::string suffix = name.empty() ? "" : concat("_", std::setfill('0'), std::setw(3), rank);
      held_out_.emplace_back(folder, "tokens_val" + suffix, vocabulary);
      manifest_.domains.push_back({.name = name, .train = {}, .held_out = {}});
    }
  }

  const Manifest& so_far() const { return manifest_; }

  void add(const Encoded& encoded) {
    Manifest::Domain& domain = manifest_.domains[encoded.domain];
    (encoded.held_out ? held_out_[encoded.domain] : train_).append(encoded.tokens);
    count(encoded, encoded.held_out ? manifest_.held_out : manifest_.train);
    count(encoded, encoded.held_out ? domain.held_out : domain.train);
  }

  Manifest finish() {
    std::vector<Manifest::Domain>& domains = manifest_.domains;
    manifest_.train.files = train_.finish();
    for (size_t index = 0; index < domains.size(); ++index) domains[index].held_out.files = held_out_[index].finish();
    std::ranges::sort(domains, {}, &Manifest::Domain::name);
    for (const Manifest::Domain& domain : domains) {
      std::ranges::copy(domain.held_out.files, std::back_inserter(manifest_.held_out.files));
    }
    std::erase_if(domains, [](const Manifest::Domain& domain) {
      return domain.name.empty() || domain.train.tokens + domain.held_out.tokens == 0;
    });
    return manifest_;
  }

 private:
  Manifest manifest_;
  ShardWriter train_;
  std::deque<ShardWriter> held_out_;
};

}  // namespace

Manifest write_tokens(Spool& spool, const SplitPlan& plan, const CorpusEncoder& encoder, const Path& folder,
                      int64_t most_training_tokens, int threads) {
  const Tokenizer& tokenizer = encoder.tokenizer;
  TokenFolder files(folder, spool.domains(), tokenizer.size());
  const Manifest& so_far = files.so_far();
  PassageReader passages(spool, plan);
  Progress progress("tokenizing", spool.bytes());
  std::atomic<bool> has_enough = false;
  int64_t last_document = INT64_MAX;
  // Past the limit, a document is held out only for a domain that has training text and nothing held out yet.
  const auto is_wanted = [&](const Encoded& held_out) {
    const Manifest::Domain& domain = so_far.domains[held_out.domain];
    return held_out.document <= last_document || (domain.train.tokens > 0 && domain.held_out.documents == 0);
  };

  const auto encode_batch = [&](const Batch& batch) {
    std::vector<Encoded> encoded;
    for (const Passage& passage : batch) {
      if (passage.held_out || !has_enough) encoded.push_back(encode(passage, encoder));
    }
    return encoded;
  };
  const auto store_batch = [&](const std::vector<Encoded>& batch) {
    for (const Encoded& encoded : batch) {
      const int64_t room = most_training_tokens - so_far.train.tokens;
      if (encoded.held_out) {
        if (is_wanted(encoded)) files.add(encoded);
      } else if (std::ssize(encoded.tokens) < room) {
        files.add(encoded);
      } else if (room > 0) {
        files.add(cut_short(encoded, room, tokenizer));
        last_document = encoded.document;
        has_enough = true;
      }
    }
    progress.update(so_far.train.bytes + so_far.held_out.bytes,
                    format_count(so_far.train.tokens + so_far.held_out.tokens) + " tokens");
  };
  run_pipeline(threads, [&] { return next_batch(passages); }, encode_batch, store_batch);
  return files.finish();
}

}  // namespace depthroute
