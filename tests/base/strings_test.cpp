#include "base/strings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "base/printable.h"
#include "base/random.h"

namespace depthroute {
namespace {

TEST(Strings, TrimsSplitsAndJoins) {
  EXPECT_EQ(trim(" \t a b\r\n"), "a b");
  EXPECT_EQ(trim(" \n"), "");
  EXPECT_THAT(split("a,,b,", ','), ::testing::ElementsAre("a", "", "b", ""));
  EXPECT_EQ(join(split(",a,b", ','), "--"), "--a--b");
}

TEST(Strings, ParsesIntegersAsPeopleWriteThem) {
  for (const char* text : {"10000", "+10000", "10_000", "1e4", "0.1E5", " 10000 "}) {
    EXPECT_EQ(parse_integer(text), 10000) << text;
  }
  EXPECT_EQ(parse_integer("-9223372036854775808"), INT64_MIN);
  for (const char* text :
       {"", "1.5", "1.000", "1,000", "1e-1", "1e30", "_1", "1__0", "+-1", "0x10", "12k", "9223372036854775808"}) {
    EXPECT_EQ(parse_integer(text), std::nullopt) << text;
  }
}

TEST(Strings, ParsesFiniteRealsOnly) {
  EXPECT_EQ(parse_real("3e-4"), 3e-4);
  EXPECT_EQ(parse_real(".5"), 0.5);
  for (const char* text : {"", "nan", "inf", "1e999", "0,5", "5%"}) EXPECT_EQ(parse_real(text), std::nullopt) << text;
}

TEST(Strings, ShortestFormParsesBack) {
  EXPECT_EQ(format_shortest(0.1), "0.1");
  Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto value = std::bit_cast<double>(random.next());
    if (!std::isnormal(value)) continue;
    EXPECT_EQ(parse_real(format_shortest(value)), value);
  }
}

TEST(Strings, SuggestsTheNearestChoice) {
  EXPECT_EQ(suggest("detla", {"baseline", "delta-block", "delta"}), "did you mean 'delta'?");
  EXPECT_EQ(suggest("DELTA_BLOCK", {"delta", "delta-block"}), "did you mean 'delta-block'?");
}

TEST(Strings, SuggestsNothingThatIsFar) {
  EXPECT_EQ(suggest("--optimizer", {"--size", "--steps"}), "none has a similar name");
  EXPECT_EQ(suggest("--wd", {"--lr", "--width"}), "none has a similar name");
  EXPECT_EQ(suggest("runs/b", {"runs/a"}), "none has a similar name");
}

TEST(Strings, NothingPrintableSteersATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f\xc2\x9b"), R"(a\u001b[2J \u007f\u009b)");
  // NOLINTNEXTLINE(misc-misleading-bidirectional): that is what it tests
  EXPECT_EQ(printable("\xe2\x80\xae\xe2\x81\xa6\xd8\x9c"), R"(\u202e\u2066\u061c)");
  EXPECT_EQ(printable("Łódź – 日本 \xe2\x80"), "Łódź – 日本 \xe2\x80");
}

TEST(Strings, FormatsQuantities) {
  EXPECT_EQ(format_count(1234567), "1,234,567");
  EXPECT_EQ(format_count(-123456), "-123,456");
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(999'900), "1.00 MB");
  EXPECT_EQ(format_bytes(12'340'000'000), "12.3 GB");
  EXPECT_EQ(format_duration(1.23), "1.2s");
  EXPECT_EQ(format_duration(59.7), "1m00s");
  EXPECT_EQ(format_duration(187), "3m07s");
  EXPECT_EQ(format_duration(7500), "2h05m");
  EXPECT_EQ(format_duration(90000), "1d01h");
  EXPECT_EQ(format_fixed(3.14159, 3), "3.142");
}

TEST(Strings, AlignsTablesByCharacters) {
  EXPECT_EQ(format_table({"name", "Δ"}, {{"a", "±10"}, {"longer", ""}}), "name      Δ\na       ±10\nlonger\n");
}

}  // namespace
}  // namespace depthroute
