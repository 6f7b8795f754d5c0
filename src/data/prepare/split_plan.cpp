#include "data/prepare/split_plan.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "base/random.h"
#include "data/prepare/cut_point.h"
#include "data/prepare/visible_text.h"

namespace depthroute {
namespace {

constexpr size_t kBuckets = size_t{1} << 20U;
// A shorter end is no sample of its document.
constexpr double kShortestTail = 64;

template <typename Visit>
void for_each_document(Spool& spool, int64_t domain, const Visit& visit) {
  for (int64_t index = 0; index < spool.documents(); ++index) {
    const Spool::Document document = spool.document(index);
    if (document.domain == domain) visit(document, document.end - document.begin);
  }
}

// Calls `visit` with each visible byte's position, and the byte.
template <typename Visit>
void walk_visible(Spool& spool, int64_t begin, int64_t end, const Visit& visit) {
  while (begin < end) {
    const std::string_view piece = spool.piece(begin, end, 1 << 20);
    for_each_visible_byte(piece, [&](size_t at) { visit(begin + static_cast<int64_t>(at), piece[at]); });
    begin += std::ssize(piece);
  }
}

// How many visible bytes come before a good place to cut off the last `fraction`.
int64_t visible_before_cut(Spool& spool, const Spool::Document& document, double fraction) {
  const auto length = static_cast<double>(document.end - document.begin);
  const int64_t tail = std::max<int64_t>(1, static_cast<int64_t>(fraction * length));
  const int64_t ideal = document.end - tail;
  const int64_t earliest = std::max(document.begin, ideal - std::clamp<int64_t>(tail / 4, 4, 4096));
  const int64_t cut = earliest + static_cast<int64_t>(last_line_start(spool.text(earliest, ideal + 1)));
  int64_t count = 0;
  int64_t seen = 0;
  // The last character stays behind the cut, even if that falls in the white space at the end.
  bool is_past = false;
  walk_visible(spool, document.begin, document.end, [&](int64_t position, char byte) {
    if (!is_past && !text::is_continuation(byte)) {
      count = seen;
      is_past = position >= cut;
    }
    ++seen;
  });
  return count;
}

// The place in the white space after so many visible bytes: after its last newline, or else at its start.
int64_t cut_after_visible(Spool& spool, const Spool::Document& document, int64_t count) {
  int64_t gap_begin = document.begin;
  int64_t gap_end = document.end;
  int64_t seen = 0;
  walk_visible(spool, document.begin, document.end, [&](int64_t position, char /*byte*/) {
    if (seen < count) gap_begin = position + 1;
    if (seen++ == count) gap_end = position;
  });
  const int64_t start = std::max(gap_begin, gap_end - 4096);
  const size_t newline = spool.text(start, gap_end).rfind('\n');
  return newline == std::string_view::npos ? gap_begin : start + static_cast<int64_t>(newline) + 1;
}

}  // namespace

SplitPlan::SplitPlan(Spool& spool, double fraction, uint64_t seed)
    : fraction_(fraction), key_(Random(seed).next()), held_out_(kBuckets) {
  if (fraction == 0) return;
  // By name, so that the order of the inputs does not matter.
  std::map<std::string, int64_t> domains;
  for (const std::string& name : spool.domains()) domains.emplace(name, std::ssize(domains));
  for (const auto& [name, domain] : domains) find_large_documents(spool, domain);
  cut_large_documents(spool);
  for (const auto& [name, domain] : domains) choose_documents(spool, domain);
}

size_t SplitPlan::bucket_of(const Spool::Document& document) const { return scramble(document.hash ^ key_) % kBuckets; }

// From the largest down, since each that is cut leaves less to hold out of the others.
void SplitPlan::find_large_documents(Spool& spool, int64_t domain) {
  std::vector<int64_t> bytes(kBuckets);
  int64_t total = 0;
  for_each_document(spool, domain, [&](const Spool::Document& document, int64_t length) {
    bytes[document.hash % kBuckets] += length;
    total += length;
  });
  // The largest few, each with the bytes of its bucket, which holds its copies too.
  constexpr size_t kMostCut = size_t{1} << 16U;
  std::set<std::pair<int64_t, uint64_t>, std::greater<>> largest;
  for_each_document(spool, domain, [&](const Spool::Document& document, int64_t length) {
    const int64_t size = bytes[document.hash % kBuckets];
    const bool is_most = 4 * size > 3 * total;
    if (!is_most && fraction_ * static_cast<double>(length) < kShortestTail) return;
    largest.emplace(size, document.hash);
    if (largest.size() > kMostCut) largest.erase(std::prev(largest.end()));
  });
  for (const auto& [size, hash] : largest) {
    if (static_cast<double>(size) <= kLeastShare * fraction_ * static_cast<double>(total)) break;
    large_.insert(hash);
    total -= std::exchange(bytes[hash % kBuckets], 0);
  }
}

// Copies are cut after the same character, wherever their white space lies.
void SplitPlan::cut_large_documents(Spool& spool) {
  std::vector<Spool::Document> documents;
  std::map<uint64_t, int64_t> visible;
  for (int64_t index = 0; index < spool.documents(); ++index) {
    const Spool::Document document = spool.document(index);
    if (!large_.contains(document.hash)) continue;
    documents.push_back(document);
    visible[document.hash] = std::max(visible[document.hash], visible_before_cut(spool, document, fraction_));
  }
  for (const Spool::Document& document : documents) {
    cuts_[document.begin] = cut_after_visible(spool, document, visible[document.hash]);
  }
}

void SplitPlan::choose_documents(Spool& spool, int64_t domain) {
  std::vector<int64_t> bytes(kBuckets);
  double target = 0;
  double held = 0;
  bool has_cuts = false;
  for_each_document(spool, domain, [&](const Spool::Document& document, int64_t length) {
    if (large_.contains(document.hash)) {
      has_cuts = true;
      return;
    }
    bytes[bucket_of(document)] += length;
    target += static_cast<double>(length);
    if (held_out_[bucket_of(document)]) held += static_cast<double>(length);
  });
  target *= fraction_;
  std::optional<size_t> smallest_passed_over;
  for (size_t bucket = 0; bucket < kBuckets && held < target; ++bucket) {
    if (bytes[bucket] == 0 || held_out_[bucket]) continue;
    const auto size = static_cast<double>(bytes[bucket]);
    if (held + size <= kMostShare * target) {
      held_out_[bucket] = true;
      held += size;
    } else if (!smallest_passed_over || bytes[bucket] < bytes[*smallest_passed_over]) {
      smallest_passed_over = bucket;
    }
  }
  // A few short documents: too much held out is better than too little.
  if (!has_cuts && held < kLeastShare * target) held_out_[smallest_passed_over.value()] = true;
}

int64_t SplitPlan::boundary(const Spool::Document& document) const {
  if (const auto cut = cuts_.find(document.begin); cut != cuts_.end()) return cut->second;
  return held_out_[bucket_of(document)] ? document.begin : document.end;
}

}  // namespace depthroute
