#include "distributed/sharding.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "model/presets.h"

namespace depthroute {
namespace {

std::vector<TensorSpec> table_of(const std::string& preset, const std::string& variant) {
  ModelConfig config = find_preset(preset).model;
  config.variant = Variant::parse(variant);
  return tensor_table(config);
}

bool none(const TensorSpec& /*spec*/) { return false; }

TEST(Sharding, GivesEveryElementOneOwnerAndCutsNoMatrix) {
  const std::vector<TensorSpec> table = table_of("tiny", "delta:gate=true+svformer");
  const auto is_frozen = [](const TensorSpec& spec) { return spec.name.ends_with("k_proj.weight"); };
  for (const int64_t ranks : {2, 3, 7, 5000}) {
    std::vector<int64_t> owned(table.size());
    for (const Bucket& bucket : plan_buckets(table, is_frozen, ranks)) {
      EXPECT_LT(bucket.owner, ranks);
      int64_t elements = 0;
      for (const auto& [index, rows] : bucket.shards) {
        const TensorSpec& spec = table[index];
        EXPECT_FALSE(rows && spec.update == Update::by_matrix) << spec.name;
        EXPECT_EQ(bucket.sent == Bucket::Sent::never, is_frozen(spec)) << spec.name;
        const int64_t size = rows ? (rows->end - rows->begin) * spec.shape[1] : spec.elements();
        owned[index] += size;
        elements += size;
      }
      EXPECT_EQ(bucket.elements, elements);
    }
    for (size_t index = 0; index < table.size(); ++index) EXPECT_EQ(owned[index], table[index].elements());
  }
}

TEST(Sharding, KeepsJoinedMatricesTogetherAndTheSharesEven) {
  for (const char* preset : {"tiny", "delta-220m", "delta-8b"}) {
    const std::vector<TensorSpec> table = table_of(preset, "delta");
    std::vector<int64_t> loads(8);
    for (const Bucket& bucket : plan_buckets(table, none, std::ssize(loads))) {
      loads[bucket.owner] += bucket.elements;
      EXPECT_FALSE(table[bucket.shards[0].index].follows_previous) << table[bucket.shards[0].index].name;
    }
    EXPECT_LT(std::ranges::max(loads), 1.15 * std::ranges::min(loads)) << preset;
  }
}

}  // namespace
}  // namespace depthroute
