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

std::string decode(std::string bytes, int64_t most_at_once = INT64_MAX, const Encoding& encoding = {}) {
  TextReader reader(trickle(std::move(bytes), most_at_once), encoding);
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

TEST(TextReader, ReadsTheEncodingThatIsNamedUnlessAMarkSaysOtherwise) {
  for (const int64_t most : {1, 100}) {
    EXPECT_EQ(decode("Za\xBF\xF3\xB3\xE6\r\n", most, "cp1250"), "Zażółć\n");
    EXPECT_EQ(decode("\x93\xFA\x96\x7B", most, "shift_jis"), "日本");
    EXPECT_EQ(decode("Vi\xEA\xF2t a", most, "cp1258"), "Việt a");
    EXPECT_EQ(decode(bytes_of(u"a 語😀"s, false), most, "utf-16le"), "a 語😀");
    EXPECT_EQ(decode("\xEF\xBB\xBFżółć", most, "cp1250"), "żółć");
  }
  EXPECT_THAT([] { require_known("polish"); }, fails_with("--encoding 'polish' is not known"));
  EXPECT_THAT([] { require_known(""); }, fails_with("is not known"));
}

TEST(TextReader, BytesThatDoNotFitAreAnErrorWithTheirLineAndTheFlag) {
  // Windows-1250, an overlong form, a surrogate, two codes past Unicode's last, and a character that is cut off.
  for (const char* bytes :
       {"Za\xBF\xF3\xB3", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xF8\x88\x80\x80\x80", "\xE8\xAA"}) {
    EXPECT_THAT([&] { decode("a\r\nb\n"s + bytes, 3); }, fails_with("input:3: the text is not UTF-8"));
    EXPECT_THAT([&] { decode(bytes); }, fails_with("--encoding"));
  }
  EXPECT_EQ(decode("\U0010FFFF"), "\U0010FFFF");
  EXPECT_THAT([] { decode(bytes_of(u"\uFEFFx\xD83Dy"s, false)); }, fails_with("input:1: the text is not UTF-16LE"));
}

TEST(TextReader, SettingsMustBeUnicodeAndNoPlaceholder) {
  const Scratch scratch;
  const auto reading = [&](const char* bytes) {
    return [&, bytes] { read_text_file(scratch.write("a.json", bytes), 999); };
  };
  EXPECT_THAT(reading("caf\xE9"), fails_with("a.json:1: the text is not UTF-8; save the file as UTF-8"));
  EXPECT_THAT(reading("version https://git-lfs.github.com/spec/v1\n"), fails_with("a.json is a Git LFS pointer"));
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

TEST(LineReader, RefusesBinaryData) {
  EXPECT_THAT([] { numbered_lines("fine\nab\0\0\0"s); }, fails_with("input:2: this is binary data"));
}

}  // namespace
}  // namespace depthroute
