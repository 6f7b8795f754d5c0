#include "data/mix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "data/mix_order.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

std::vector<std::pair<std::string, double>> parsed(const std::vector<std::string>& words) {
  std::vector<std::pair<std::string, double>> shares;
  for (const MixEntry& entry : parse_mix(words)) shares.emplace_back(entry.path.string(), entry.share());
  return shares;
}

TEST(Mix, SharesAreDividedByTheirSum) {
  EXPECT_THAT(parsed({"a=70", "b=30", "c=0"}), ElementsAre(Pair("a", 0.7), Pair("b", 0.3), Pair("c", 0)));
  EXPECT_EQ(parsed({"a=0.1", "b=0.2"}), parsed({"a=1", "b=2"}));
}

TEST(Mix, APathMayHoldTheSignsThatDivideEntries) {
  EXPECT_THAT(parsed({"lang=en/c++=1e+0+my data=3"}), ElementsAre(Pair("lang=en/c++", 0.25), Pair("my data", 0.75)));
  const testing::Scratch scratch;
  const std::string path = scratch.write("part=1+2", "").string();
  EXPECT_THAT(parsed({path + "=5"}), ElementsAre(Pair(path, 1)));
}

// Set i has 50 rows of one token, and its tokens are 100 i, 100 i + 1, and so on.
Mix counting_mix(const testing::Scratch& scratch, const std::vector<double>& shares) {
  std::vector<std::string> words;
  for (const double share : shares) {
    const Path file = scratch / concat(words.size(), ".bin");
    std::vector<int32_t> tokens(51);
    std::iota(tokens.begin(), tokens.end(), 100 * words.size());
    TokenFileWriter writer(file, 1000);
    writer.append(tokens);
    writer.commit();
    words.push_back(concat(file, "=", share));
  }
  return Mix::open(parse_mix(words));
}

int64_t first_token(const auto& order, int64_t position) {
  std::array<int64_t, 2> row{};
  order.read(position, row);
  return row[0];
}

TEST(MixOrder, EveryStretchHoldsTheShares) {
  for (const std::vector<double>& shares : {std::vector{0.7, 0.3}, {67, 15, 4.5, 4.5, 4.5, 2.5, 2}, {1, 1e-2, 1}}) {
    const testing::Scratch scratch;
    const Mix mix = counting_mix(scratch, shares);
    const MixOrder order(mix, 1, 3);
    for (const int64_t start : {int64_t{0}, int64_t{6'000'000'000'000}}) {
      for (size_t set = 0; set < shares.size(); ++set) {
        std::vector<double> surplus = {0};
        for (int64_t row = start; row < start + 1000; ++row) {
          const bool is_own = first_token(order, row) / 100 == static_cast<int64_t>(set);
          surplus.push_back(surplus.back() + (is_own ? 1 : 0) - mix.sets[set].share());
        }
        EXPECT_LT(std::ranges::max(surplus) - std::ranges::min(surplus), std::bit_width(shares.size() - 1));
      }
    }
  }
}

TEST(MixOrder, ASetsRowsComeAsTheyWouldAlone) {
  const testing::Scratch scratch;
  const Mix mix = counting_mix(scratch, {5, 2, 3});
  for (const std::optional<uint64_t> seed : {std::optional<uint64_t>(), std::optional<uint64_t>(7)}) {
    const MixOrder order(mix, 1, seed);
    std::array<int64_t, 3> taken{};
    for (int64_t row = 0; row < 400; ++row) {
      const int64_t token = first_token(order, row);
      const RowOrder alone(mix.sets.at(token / 100).data.train, 1, seed);
      ASSERT_EQ(token, first_token(alone, taken.at(token / 100)++));
    }
    EXPECT_THAT(taken, ElementsAre(200, 80, 120));
    EXPECT_DOUBLE_EQ(order.epochs(1, 400), 1.6);
  }
}

TEST(MixOrder, TheTurnsThatStoredRunsDependOnStay) {
  const testing::Scratch scratch;
  const MixOrder order(counting_mix(scratch, {5, 2, 3}), 1, std::nullopt);
  std::string turns;
  for (int64_t row = 0; row < 10; ++row) turns += std::to_string(first_token(order, row) / 100);
  EXPECT_EQ(turns, "0201020102");
}

}  // namespace
}  // namespace depthroute
