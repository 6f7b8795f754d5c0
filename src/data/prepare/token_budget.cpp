#include "data/prepare/token_budget.h"

#include <algorithm>

#include "data/prepare/cut_point.h"
#include "data/prepare/split_plan.h"

namespace depthroute {
namespace {

constexpr int64_t kCountedBytes = 4 << 20;
constexpr size_t kPieceBytes = 4096;
constexpr int64_t kSampleOneIn = 64;
constexpr double kMostBytesPerToken = 6;
constexpr double kMargin = 1.03;
// Enough to tell what a text is like, however low the limit.
constexpr double kLeastBytes = 64e3;

}  // namespace

void TokenEstimate::add(std::string_view piece) {
  const bool is_early = bytes_ < kCountedBytes;
  const bool is_due = rest_.bytes * kSampleOneIn <= bytes_ - start_.bytes;
  bytes_ += std::ssize(piece);
  if (encoder_ == nullptr || !(is_early || is_due)) return;
  Sample& sample = is_early ? start_ : rest_;
  sample.bytes += std::ssize(piece);
  sample.tokens += std::ssize(encoder_->encode(piece, /*continues=*/true));
}

double TokenEstimate::fullness() const {
  const double rate =
      rest_.bytes > 0 ? static_cast<double>(rest_.tokens) / static_cast<double>(rest_.bytes) : 1 / kMostBytesPerToken;
  const double tokens =
      static_cast<double>(documents_ + start_.tokens) + (rate * static_cast<double>(bytes_ - start_.bytes));
  const double training = tokens * (1 - (SplitPlan::kMostShare * (*held_out_share_)(bytes_)));
  return training / (kMargin * static_cast<double>(wanted_));
}

void TokenBudget::append(std::string_view text) {
  sink_->append(text);
  while (!text.empty()) {
    constexpr size_t kHalf = kPieceBytes / 2;
    const size_t size = text.size() <= kPieceBytes ? text.size() : kHalf + last_word_start(text.substr(kHalf, kHalf));
    estimate_.add(text.substr(0, size));
    text.remove_prefix(size);
  }
}

void TokenBudget::end_document(const std::string& domain) {
  sink_->end_document(domain);
  estimate_.end_document();
}

void TokenBudget::mark() {
  sink_->mark();
  marked_ = estimate_;
}

void TokenBudget::rewind() {
  sink_->rewind();
  estimate_ = marked_;
}

double TokenBudget::fullness() const {
  return std::min(estimate_.fullness(), static_cast<double>(estimate_.bytes()) / kLeastBytes);
}

int64_t bytes_needed(Spool& spool, TokenEstimate estimate, int64_t least) {
  for (int64_t index = 0; index < spool.documents(); ++index) {
    const int64_t end = spool.document(index).end;
    while (estimate.bytes() < end) {
      if (estimate.fullness() >= 1 && estimate.bytes() >= least) return estimate.bytes();
      estimate.add(spool.piece(estimate.bytes(), end, kPieceBytes));
    }
    estimate.end_document();
  }
  return spool.bytes();
}

}  // namespace depthroute
