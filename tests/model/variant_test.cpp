#include "model/variant.h"

#include <map>
#include <vector>

#include "base/random.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

using testing::fails_with;

std::string full(std::string_view name) { return Variant::parse(name).full_name(); }
std::string shortest(std::string_view name) { return Variant::parse(name).short_name(); }

template <typename Items>
auto pick(const Items& items, Random& random) {
  return items[static_cast<size_t>(random.below(static_cast<int64_t>(items.size())))];
}

std::string random_value(const OptionSpec& spec, Random& random) {
  const std::map<OptionKind, std::vector<std::string>> values = {
      {OptionKind::boolean, {"true", "false"}},
      {OptionKind::integer, {"1", "2", "4", "1e+1"}},
      {OptionKind::real, {"0.5", "1", "2", "5.0", "-0", "-.25", "1e+30", "0.1"}},
      {OptionKind::choice, spec.choices},
      {OptionKind::text, {spec.fallback, "late", "2-3"}}};
  return pick(values.at(spec.kind), random);
}

std::string random_pathway(const PathwayDefinition& definition, Random& random) {
  const bool aliased = !definition.aliases.empty() && random.below(2) == 0;
  std::string text = aliased ? pick(definition.aliases, random).name : definition.name;
  char separator = ':';
  for (const OptionSpec& spec : definition.options) {
    if (random.below(3) != 0) continue;
    text += concat(separator, spec.name, "=", random_value(spec, random));
    separator = ',';
  }
  return text;
}

std::string random_variant(Random& random) {
  const std::vector<PathwayDefinition>& table = pathway_table();
  const PathwayDefinition first = pick(table, random);
  const PathwayDefinition second = pick(table, random);
  const bool pairs = (first.make_stream == nullptr) != (second.make_stream == nullptr);
  return random_pathway(first, random) + (pairs ? "+" + random_pathway(second, random) : "");
}

TEST(Variant, BaselineHasNoPathway) {
  EXPECT_TRUE(Variant::parse(" baseline ").is_baseline());
  EXPECT_EQ(full("baseline"), "baseline");
  EXPECT_EQ(shortest("baseline"), "baseline");
}

TEST(Variant, AliasesStandForTheirOptions) {
  EXPECT_EQ(full("delta"), full("route:sources=outputs,read=add"));
  EXPECT_EQ(full("delta-block"), full("route:sources=blocks,read=add"));
  EXPECT_EQ(full("delta-block-published"), full("route:sources=published-blocks,read=add"));
  EXPECT_EQ(full("attnres"), full("route:sources=blocks,read=replace"));
  EXPECT_EQ(full("attnres-full"), full("route:sources=outputs,read=replace"));
  EXPECT_EQ(full("resformer-constant"), full("resformer:first=2,own=1"));
  EXPECT_EQ(full("resformer-sparse"), full("resformer:first=5,own=1,layers=late"));
  EXPECT_EQ(full("resformer-learnable"), full("resformer:learn=true"));
}

TEST(Variant, OptionsOverrideAnAlias) {
  EXPECT_EQ(full("resformer-constant:first=3"), full("resformer:own=1,first=3"));
  EXPECT_EQ(shortest("delta:read=replace"), "attnres-full");
}

TEST(Variant, FullNameSpellsOutEveryOption) {
  EXPECT_EQ(full("delta-block+svformer"),
            "route:sources=blocks,read=add,blocks=4,partial=false,null=false,gate=false+svformer");
  EXPECT_EQ(full("delta:heads=1"), full("delta"));
  EXPECT_EQ(full("delta:heads=2"), full("delta") + ",heads=2");
}

TEST(Variant, OrderSpacesAndSpellingsOfNumbersDoNotMatter) {
  EXPECT_EQ(shortest(" svformer + delta-block : null = true , blocks = 6 "), "delta-block:blocks=6,null=true+svformer");
  EXPECT_EQ(shortest("resformer:first=2.0,own=1e0"), "resformer-constant");
  EXPECT_EQ(full("resformer:first=1e+3+delta"), full("delta+resformer:first=1000"));
  EXPECT_EQ(full("resformer:first=-0"), full("resformer:first=0"));
  EXPECT_EQ(shortest("resformer:learn=true+delta"), "delta+resformer-learnable");
}

TEST(Variant, ShortNameUsesNoAliasThatItWouldContradict) {
  EXPECT_EQ(shortest("resformer-constant:first=5"), "resformer:first=5,own=1");
  EXPECT_EQ(shortest("delta:sources=states"), shortest("route:sources=states,read=add"));
}

TEST(Variant, ErrorsSayWhatToWrite) {
  const std::map<std::string, std::string> errors = {
      {"detla", "did you mean 'delta'?"},
      {"basline", "did you mean 'baseline'?"},
      {"delta+svfromer", "did you mean 'svformer'?"},
      {"delta:block=2", "did you mean 'blocks'?"},
      {"route:sources=output", "did you mean 'outputs'?"},
      {"delta:null=True", "did you mean 'true'?"},
      {"delta-block:blocks=2.5", "'blocks' must be a whole number"},
      {"resformer:first=nan", "'first' must be a finite number"},
      {"svformer:first=1", "takes none"},
      {"delta:null=true,null=false", "'null' is given twice"},
      {"delta+attnres", "'delta' and 'attnres' are both stream pathways"},
      {"svformer+resformer", "both attention pathways"},
      {"baseline+delta", "stands alone"},
      {"delta:null", "expected option=value, not 'null'"},
      {"delta:", "expected option=value"},
      {"delta+", "name is missing"},
      {"", "name is missing"},
      {std::string(2000, 'x'), "at most 1000 characters"}};
  for (const auto& error : errors) EXPECT_THAT([&] { Variant::parse(error.first); }, fails_with(error.second));
}

TEST(Variant, EveryNameInTheTableIsItsOwnShortName) {
  for (const PathwayDefinition& definition : pathway_table()) {
    for (const PathwayAlias& alias : definition.aliases) EXPECT_EQ(shortest(alias.name), alias.name);
  }
}

TEST(Variant, BothNamesOfARandomVariantParseBackToIt) {
  Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string text = random_variant(random);
    const Variant variant = Variant::parse(text);
    ASSERT_EQ(full(variant.full_name()), variant.full_name()) << text;
    ASSERT_EQ(full(variant.short_name()), variant.full_name()) << text;
  }
}

TEST(Variant, AMangledNameIsRefusedOrRoundTrips) {
  const std::string_view noise = "+:,=- .e19x\xff";
  Random random(2);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = random_variant(random);
    const auto position = static_cast<size_t>(random.below(static_cast<int64_t>(text.size())));
    text.replace(position, static_cast<size_t>(random.below(3)), 1, pick(noise, random));
    std::string name;
    try {
      name = full(text);
    } catch (const Error&) {
      ++refused;
      continue;
    }
    ASSERT_EQ(full(name), name) << text;
  }
  EXPECT_GT(refused, 1000);
  EXPECT_LT(refused, 2000);
}

}  // namespace
}  // namespace depthroute
