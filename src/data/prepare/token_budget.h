#pragma once

#include <cstdint>
#include <functional>

#include "data/corpus/document_sink.h"
#include "data/prepare/spool.h"
#include "data/prepare/write_tokens.h"

namespace depthroute {

// Tells when text is a little more than a number of training tokens needs. It estimates them from a sample, since
// counting them all would double the work of tokenizing.
class TokenEstimate {
 public:
  // Gives the share that is held out of a corpus of so many bytes.
  using HeldOutShare = std::function<double(int64_t)>;

  // Without an encoder, it reckons with a tokenizer that compresses unusually well.
  TokenEstimate(int64_t tokens, const CorpusEncoder* encoder, const HeldOutShare& held_out_share)
      : wanted_(tokens), encoder_(encoder), held_out_share_(&held_out_share) {}

  // At most a few kilobytes.
  void add(std::string_view piece);
  void end_document() { ++documents_; }
  int64_t bytes() const { return bytes_; }
  // There is enough at 1.
  double fullness() const;

 private:
  struct Sample {
    int64_t bytes = 0;
    int64_t tokens = 0;
  };

  int64_t wanted_;
  const CorpusEncoder* encoder_;
  const HeldOutShare* held_out_share_;
  int64_t bytes_ = 0;
  int64_t documents_ = 0;
  Sample start_;  // all of the first megabytes
  Sample rest_;
};

// Passes text on until there is enough.
class TokenBudget final : public DocumentSink {
 public:
  TokenBudget(DocumentSink& sink, const TokenEstimate& estimate)
      : sink_(&sink), estimate_(estimate), marked_(estimate) {}

  void append(std::string_view text) override;
  void end_document(const std::string& domain) override;
  void mark() override;
  void rewind() override;
  double fullness() const override;

 private:
  DocumentSink* sink_;
  TokenEstimate estimate_;
  TokenEstimate marked_;
};

// How much of the spool's start is enough, and at least `least`. It ends between words.
int64_t bytes_needed(Spool& spool, TokenEstimate estimate, int64_t least);

}  // namespace depthroute
