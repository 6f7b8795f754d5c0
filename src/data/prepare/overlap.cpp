#include "data/prepare/overlap.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/progress.h"
#include "base/random.h"
#include "data/prepare/visible_text.h"

namespace depthroute {
namespace {

constexpr int64_t kStretch = 64;
constexpr int64_t kSamples = 20'000;

// Calls `visit` with the hash of each stretch on one side of the split. In a gear hash, a byte is shifted out after 64
// others.
template <typename Visit>
void for_each_stretch(Spool& spool, const SplitPlan& plan, bool held_out, const Visit& visit) {
  std::array<uint64_t, 256> gear{};
  for (size_t byte = 0; byte < gear.size(); ++byte) gear[byte] = scramble(byte + 1) | 1U;
  Progress progress("comparing the splits", spool.bytes());
  for (int64_t index = 0; index < spool.documents(); ++index) {
    const Spool::Document document = spool.document(index);
    const int64_t boundary = plan.boundary(document);
    const int64_t end = held_out ? document.end : boundary;
    uint64_t hash = 0;
    int64_t length = 0;
    for (int64_t at = held_out ? boundary : document.begin; at < end;) {
      const std::string_view piece = spool.piece(at, end, 1 << 20);
      for_each_visible_byte(piece, [&](size_t place) {
        hash = (hash << 1U) + gear[static_cast<unsigned char>(piece[place])];
        if (++length >= kStretch) visit(hash);
      });
      at += std::ssize(piece);
      progress.update(at);
    }
  }
}

}  // namespace

double measure_overlap(Spool& spool, const SplitPlan& plan, int64_t held_out_bytes) {
  const uint64_t largest_sampled = UINT64_MAX / static_cast<uint64_t>(std::max<int64_t>(1, held_out_bytes / kSamples));
  std::unordered_map<uint64_t, int64_t> unseen;
  int64_t sampled = 0;
  for_each_stretch(spool, plan, /*held_out=*/true, [&](uint64_t hash) {
    if (hash > largest_sampled) return;
    ++unseen[hash];
    ++sampled;
  });
  if (sampled == 0) return 0;
  int64_t found = 0;
  for_each_stretch(spool, plan, /*held_out=*/false, [&](uint64_t hash) {
    if (hash > largest_sampled) return;
    if (const auto stretch = unseen.extract(hash)) found += stretch.mapped();
  });
  return static_cast<double>(found) / static_cast<double>(sampled);
}

}  // namespace depthroute
