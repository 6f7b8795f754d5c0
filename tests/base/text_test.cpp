#include <array>
#include <vector>

#include "base/lines.h"
#include "base/text_reader.h"
#include "support/scratch.h"
#include "support/trickle.h"

namespace depthroute {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using testing::fails_with;
using testing::Scratch;
using testing::trickle;

std::string decode(std::string bytes, int64_t most_at_once = INT64_MAX) {
  TextReader reader(trickle(std::move(bytes), most_at_once));
  std::string text;
  while (reader.read(text)) {
  }
  return text;
}

template <typename Unit>
std::string bytes_of(const std::basic_string<Unit>& units, bool big_endian) {
  std::string bytes;
  for (const Unit unit : units) {
    for (size_t index = 0; index < sizeof(Unit); ++index) {
      bytes += static_cast<char>(unit >> (8 * (big_endian ? sizeof(Unit) - 1 - index : index)));
    }
  }
  return bytes;
}

struct Spellings {
  std::string clean;
  std::string utf8;
  std::u16string utf16;
  std::u32string utf32;
};

Spellings random_text(Random& random) {
  static const std::array<Spellings, 7> kPieces{{{"a", "a", u"a", U"a"},
                                                 {"é", "é", u"é", U"é"},
                                                 {"語", "語", u"語", U"語"},
                                                 {"😀", "😀", u"😀", U"😀"},
                                                 {"\n", "\n", u"\n", U"\n"},
                                                 {"\n", "\r\n", u"\r\n", U"\r\n"},
                                                 {"\n.", "\r.", u"\r.", U"\r."}}};
  Spellings text;
  for (int64_t left = random.below(30); left > 0; --left) {
    const Spellings& piece = kPieces[random.below(kPieces.size())];
    text = {text.clean + piece.clean, text.utf8 + piece.utf8, text.utf16 + piece.utf16, text.utf32 + piece.utf32};
  }
  return text;
}

TEST(TextReader, GivesTheSameTextInEveryEncodingHoweverItArrives) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Spellings text = random_text(random);
    const int64_t most = 1 + random.below(9);
    EXPECT_EQ(decode(text.utf8, most), text.clean);
    EXPECT_EQ(decode("\xEF\xBB\xBF" + text.utf8, most), text.clean);
    for (const bool big_endian : {false, true}) {
      EXPECT_EQ(decode(bytes_of(u"\uFEFF" + text.utf16, big_endian), most), text.clean);
      EXPECT_EQ(decode(bytes_of(U"\uFEFF" + text.utf32, big_endian), most), text.clean);
    }
  }
}

TEST(TextReader, RecognisesUtf16WithoutAMark) {
  EXPECT_EQ(decode(bytes_of(u"{\"a\": \"語\"}"s, false)), "{\"a\": \"語\"}");
  EXPECT_EQ(decode(bytes_of(u"{\"a\": \"語\"}"s, true)), "{\"a\": \"語\"}");
  const std::string small_numbers = "A\0\1\0B\0C\0"s;
  EXPECT_EQ(decode(small_numbers), small_numbers);
}

TEST(TextReader, ReplacesBrokenUtf16) {
  EXPECT_EQ(decode(bytes_of(u"\uFEFFx\xD83Dy\xDC00"s, false) + "z"), "x\uFFFDy\uFFFD\uFFFD");
}

TEST(TextReader, ReadsStrayBytesAsWindows1252AndCountsThem) {
  TextReader reader(trickle("\x84Gru\xDF\x93 \x80 caf\xE9 \x9F."));
  EXPECT_EQ(reader.peek(100), "„Gruß“ € café Ÿ.");
  EXPECT_EQ(reader.guessed_bytes(), 6);
  EXPECT_EQ(decode("日本語 \x92 é"), "日本語 ’ é");
  EXPECT_EQ(decode("\xC0\xAF \xED\xA0\x80"), "À¯ í\u00A0€") << "overlong forms and surrogates are not UTF-8";
}

TEST(TextReader, TurnsAnyBytesIntoValidUtf8) {
  Random random(2);
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = std::array{"", "\xFF\xFE", "\xFE\xFF"}[trial % 3];
    for (int64_t left = random.below(40); left > 0; --left) bytes += static_cast<char>(random.below(256));
    const std::string text = decode(bytes, 1 + random.below(20));
    TextReader again(trickle("\xEF\xBB\xBF" + text));
    EXPECT_EQ(again.peek(1000), text);
    EXPECT_EQ(again.guessed_bytes(), 0);
  }
}

std::vector<std::string> numbered_lines(const std::string& bytes) {
  TextReader text(trickle(bytes, 5000));
  LineReader lines(text);
  std::vector<std::string> found;
  for (std::string line; lines.next(line);) found.push_back(lines.origin() + " " + line);
  return found;
}

TEST(LineReader, SkipsBlankLinesButCountsThem) {
  EXPECT_THAT(numbered_lines("\r\n a \r\n \t\n\xEF\xBB\xBFx\nlast"),
              ElementsAre("input:2  a ", "input:4 x", "input:5 last"));
  EXPECT_THAT(numbered_lines(""), ElementsAre());
}

TEST(LineReader, ReadsLinesLongerThanItsBuffer) {
  const std::string line(300'000, 'x');
  EXPECT_THAT(numbered_lines(line + "\ny\n"), ElementsAre("input:1 " + line, "input:2 y"));
}

TEST(LineReader, RefusesBinaryDataAndMissingFiles) {
  const Scratch scratch;
  EXPECT_THAT([] { numbered_lines("fine\nab\0\0\0"s); }, fails_with("input:2: this is binary data"));
  EXPECT_THAT([&] { LineReader(scratch / "absent").origin(); }, fails_with("absent: No such file"));
}

}  // namespace
}  // namespace depthroute
