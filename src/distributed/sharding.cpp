#include "distributed/sharding.h"

#include <algorithm>
#include <map>
#include <span>

namespace depthroute {
namespace {

// Larger ones hide a message's latency by themselves, and travel without being copied.
constexpr int64_t kMostMergedElements = int64_t{1} << 20U;
// Enough that a small model's shares come out even, and that sending overlaps the backward pass.
constexpr int64_t kBucketsPerRank = 8;

bool is_table(const TensorSpec& spec) {
  return spec.only_looked_up || spec.name == kEmbeddingTensor || spec.name == kHeadTensor;
}

// A backbone's matrix gets its gradient once in a pass, even if it is tied or recomputed. Another tensor may get one
// from each recomputed sublayer, or none.
Bucket::Sent when_sent(const TensorSpec& spec, bool is_frozen) {
  if (is_frozen) return Bucket::Sent::never;
  const bool is_backbone_matrix = spec.role == TensorRole::backbone && spec.precision == Precision::compute;
  return is_backbone_matrix ? Bucket::Sent::during_backward : Bucket::Sent::after_backward;
}

void cut_table(const TensorSpec& spec, size_t index, Bucket::Sent sent, int64_t ranks, std::vector<Bucket>& buckets) {
  const int64_t height = spec.shape[0];
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Shard::Rows rows = {height * rank / ranks, height * (rank + 1) / ranks};
    if (rows.begin == rows.end) continue;
    buckets.push_back({{{index, rows}}, (rows.end - rows.begin) * (spec.elements() / height), rank, sent});
  }
}

// The largest first, each to the rank that has least.
void assign_owners(std::span<Bucket> buckets, int64_t ranks) {
  std::vector<Bucket*> whole;
  for (Bucket& bucket : buckets) {
    if (!bucket.shards[0].rows) whole.push_back(&bucket);
  }
  std::ranges::stable_sort(whole, std::greater(), &Bucket::elements);
  std::vector<int64_t> loads(ranks);
  for (Bucket* bucket : whole) {
    bucket->owner = std::ranges::min_element(loads) - loads.begin();
    loads[bucket->owner] += bucket->elements;
  }
}

}  // namespace

std::vector<Bucket> plan_buckets(const std::vector<TensorSpec>& table,
                                 const std::function<bool(const TensorSpec&)>& is_frozen, int64_t ranks) {
  int64_t total = 0;
  for (const TensorSpec& spec : table) total += spec.elements();
  const int64_t most = std::min(kMostMergedElements, total / (kBucketsPerRank * ranks));

  std::map<std::pair<Bucket::Sent, Precision>, std::vector<Bucket>> by_kind;
  for (size_t index = table.size(); index-- > 0;) {
    const TensorSpec& spec = table[index];
    const Bucket::Sent sent = when_sent(spec, is_frozen(spec));
    std::vector<Bucket>& buckets = by_kind[{sent, spec.precision}];
    if (is_table(spec)) {
      cut_table(spec, index, sent, ranks, buckets);
      continue;
    }
    // One matmul writes the gradients of joined matrices, so they stay together.
    const Shard* last = buckets.empty() ? nullptr : buckets.back().shards.data();
    const bool merges = last != nullptr && !last->rows &&
                        ((last->index == index + 1 && table[index + 1].follows_previous) ||
                         buckets.back().elements + spec.elements() <= most);
    if (!merges) buckets.push_back({.shards = {}, .sent = sent});
    buckets.back().shards.insert(buckets.back().shards.begin(), {index});
    buckets.back().elements += spec.elements();
  }

  std::vector<Bucket> all;
  for (const auto& [kind, buckets] : by_kind) all.insert(all.end(), buckets.begin(), buckets.end());
  // Only the trained ones bring optimizer state, so the two sorts are evened out apart.
  const auto frozen = std::ranges::find(all, Bucket::Sent::never, &Bucket::sent);
  assign_owners({all.begin(), frozen}, ranks);
  assign_owners({frozen, all.end()}, ranks);
  return all;
}

}  // namespace depthroute
