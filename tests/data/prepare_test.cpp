#include "data/prepare/prepare.h"

#include <array>
#include <set>
#include <utility>

#include "base/random.h"
#include "data/dataset.h"
#include "data/prepare/cut_point.h"
#include "data/prepare/overlap.h"
#include "data/prepare/passages.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::Ge;
using ::testing::Le;
using testing::Scratch;
using Texts = std::vector<std::string>;

std::string random_words(Random& random, int64_t bytes) {
  std::string text;
  while (std::ssize(text) < bytes) {
    for (int64_t left = 1 + random.below(6); left > 0; --left) text += static_cast<char>('a' + random.below(26));
    text += random.below(10) == 0 ? '\n' : ' ';
  }
  return text;
}

struct Sides {
  Texts train;
  Texts held_out;
};

// With domains, a text's first letter names its own.
Sides split_texts(const Texts& texts, double fraction, uint64_t seed = 0, bool with_domains = false) {
  const Scratch scratch;
  Spool spool(scratch.path());
  for (const std::string& text : texts) {
    spool.append(text);
    spool.end_document(text.substr(0, with_domains ? 1 : 0));
  }
  const SplitPlan plan(spool, fraction, seed);
  PassageReader passages(spool, plan);
  Sides sides;
  std::string document;
  while (const auto passage = passages.next()) {
    EXPECT_LE(std::ssize(passage->text), PassageReader::kLongestPassage);
    document += passage->text;
    if (passage->ends_document)
      (passage->held_out ? sides.held_out : sides.train).push_back(std::exchange(document, {}));
  }
  return sides;
}

double bytes_in(const Texts& texts) {
  double bytes = 0;
  for (const std::string& text : texts) bytes += static_cast<double>(text.size());
  return bytes;
}

TEST(Split, HoldsOutTheAskedShareAndKeepsDuplicatesTogether) {
  Random random(1);
  Texts texts;
  for (int index = 0; index < 300; ++index) {
    texts.push_back(random_words(random, 20 + random.below(400)));
    texts.push_back("\r\n" + texts.back());
  }
  const Sides sides = split_texts(texts, 0.2);
  EXPECT_THAT(bytes_in(sides.held_out) / bytes_in(texts), AllOf(Ge(0.2), Le(0.22)));
  const std::set<std::string> held_out(sides.held_out.begin(), sides.held_out.end());
  for (size_t index = 0; index < texts.size(); index += 2) {
    EXPECT_EQ(held_out.contains(texts[index]), held_out.contains(texts[index + 1]));
  }
  const Texts reversed = split_texts({texts.rbegin(), texts.rend()}, 0.2).held_out;
  EXPECT_EQ(std::set(reversed.begin(), reversed.end()), held_out);
  EXPECT_NE(split_texts(texts, 0.2, 1).held_out, sides.held_out);
  EXPECT_EQ(split_texts(texts, 0).train, texts);
}

TEST(Split, LeavesNeitherSideEmptyAndLosesNothing) {
  Random random(2);
  for (int trial = 0; trial < 40; ++trial) {
    Texts texts(1 + random.below(4));
    for (std::string& text : texts) text = random_words(random, 30 << random.below(10));
    const double fraction = std::array{1e-6, 0.05, 0.5}[trial % 3];
    const Sides sides = split_texts(texts, fraction, trial);
    EXPECT_FALSE(sides.train.empty());
    EXPECT_GE(bytes_in(sides.held_out), 0.45 * fraction * bytes_in(texts));
    EXPECT_EQ(bytes_in(sides.train) + bytes_in(sides.held_out), bytes_in(texts));
  }
}

TEST(Split, HoldsOutSomeOfEveryDomainInAnyOrder) {
  Random random(5);
  for (int trial = 0; trial < 4; ++trial) {
    Texts texts;
    for (const auto& [name, documents] : {std::pair{"A", 400}, {"B", 20}, {"C", 2}}) {
      for (int index = 0; index < documents; ++index)
        texts.push_back(name + random_words(random, 100 + random.below(200)));
    }
    const Texts held_out = split_texts(texts, 0.05, trial, true).held_out;
    const auto held = [&](char name) {
      return std::ranges::count(held_out, name, [](const auto& text) { return text[0]; });
    };
    EXPECT_THAT(held('A'), AllOf(Ge(15), Le(30)));
    EXPECT_THAT(held('B'), AllOf(Ge(1), Le(2)));
    EXPECT_EQ(held('C'), 1);
    EXPECT_THAT(split_texts({texts.rbegin(), texts.rend()}, 0.05, trial, true).held_out,
                ::testing::UnorderedElementsAreArray(held_out));
  }
}

TEST(Spool, RewindsToItsMark) {
  const Scratch scratch;
  Spool spool(scratch.path());
  for (const size_t dropped : {10, 3'000'000}) {
    spool.append("kept");
    spool.end_document("a");
    spool.mark();
    spool.append(std::string(dropped, 'x'));
    spool.end_document("b");
    spool.append("unfinished");
    spool.rewind();
  }
  EXPECT_EQ(spool.text(0, spool.bytes()), "keptkept");
  ASSERT_EQ(spool.documents(), 2);
  EXPECT_EQ(spool.document(1).begin, 4);
  EXPECT_EQ(spool.document(1).hash, spool.document(0).hash);
  EXPECT_THAT(spool.domains(), ElementsAre("a"));
}

TEST(Split, KeepsAFewShortDocumentsWhole) {
  const std::string small(900, 'a');
  const std::string large(1000, 'b');
  const Sides sides = split_texts({large, small}, 0.05);
  EXPECT_THAT(sides.train, ElementsAre(large));
  EXPECT_THAT(sides.held_out, ElementsAre(small));
}

TEST(Split, HoldsOutTheEndOfADocumentThatIsNearlyEverything) {
  Random random(3);
  const std::string book = random_words(random, 2'500'000);
  const Sides sides = split_texts({"a short note", book}, 0.1);
  ASSERT_EQ(sides.train.size(), 2);
  ASSERT_EQ(sides.held_out.size(), 1);
  EXPECT_TRUE(sides.train[1] + sides.held_out[0] == book);
  EXPECT_EQ(sides.train[1].back(), '\n');
  EXPECT_NEAR(bytes_in(sides.held_out), 250'000, 1000);
}

TEST(Split, TakesItsShareOfEachLargeDocument) {
  Random random(6);
  const Texts texts{random_words(random, 300'000), random_words(random, 280'000), random_words(random, 20'000)};
  const Sides sides = split_texts(texts, 0.05);
  ASSERT_EQ(sides.held_out.size(), 3);
  for (size_t index = 0; index < texts.size(); ++index) {
    EXPECT_TRUE(sides.train[index] + sides.held_out[index] == texts[index]);
    EXPECT_NEAR(bytes_in({sides.held_out[index]}) / bytes_in({texts[index]}), 0.05, 0.01);
  }
}

TEST(Split, CopiesInOtherWhiteSpaceShareTheirSideAndTheirCut) {
  Random random(7);
  Texts texts{random_words(random, 50'000)};
  for (int index = 0; index < 200; ++index) texts.push_back(random_words(random, 100));
  for (const std::string& text : Texts(texts)) {
    // Wider at its start than at its end, so that the same share of the bytes would be other words.
    std::string copy;
    for (const char letter : text) {
      copy += letter > ' '
                  ? std::string(1, letter)
                  : std::array{"\u3000\u2028 ", "\u00A0", "\u200B"}[copy.size() < 30'000 ? 0 : 1 + random.below(2)];
    }
    texts.push_back(copy);
  }
  std::multiset<std::string> held_out;
  for (std::string text : split_texts(texts, 0.1).held_out) {
    std::erase_if(text, [](char letter) { return letter < 'a' || letter > 'z'; });
    held_out.insert(text);
  }
  EXPECT_GT(held_out.size(), 20);
  for (const std::string& text : held_out) EXPECT_EQ(held_out.count(text), 2);
}

TEST(Overlap, IsTheShareOfHeldOutTextThatTrainingHasToo) {
  Random random(8);
  const std::string footer = random_words(random, 2000);
  for (const auto& [shared, expected] : {std::pair{0, 0.0}, {2000, 0.49}}) {
    const Scratch scratch;
    Spool spool(scratch.path());
    for (int index = 0; index < 200; ++index) {
      spool.append(random_words(random, 2000) + footer.substr(0, shared));
      spool.end_document("");
    }
    EXPECT_NEAR(measure_overlap(spool, SplitPlan(spool, 0.1, 0), spool.bytes() / 10), expected, shared * 1.5e-5);
  }
}

TEST(CutPoint, PrefersLinesThenWordsThenCharacters) {
  EXPECT_EQ(last_line_start("a\nb c\n"), 2);
  EXPECT_EQ(last_line_start("ab c"), 2);
  EXPECT_EQ(last_word_start("a b  c "), 1);
  EXPECT_EQ(last_word_start("語\n語\n\n語"), 4);
  EXPECT_EQ(last_word_start("語語"), 3);
  EXPECT_EQ(last_word_start("語<|endof"), 3);
}

class Prepared : public ::testing::Test {
 protected:
  void SetUp() override {
    Random random(4);
    PrepareOptions options;
    options.inputs = {scratch.write("a.txt", random_words(random, 5000))};
    options.out = folder;
    options.vocabulary = 300;
    manifest = prepare(options);
  }
  void edit_manifest(const std::string& from, const std::string& to) const {
    std::string text = read_file(folder / "dataset.json", 10'000);
    write_file_atomically(folder / "dataset.json", text.replace(text.find(from), from.size(), to));
  }
  auto opening() const {
    return [this] { Dataset::open(folder); };
  }

  Scratch scratch;
  Path folder = scratch / "data";
  Manifest manifest;
};

TEST_F(Prepared, OpensAsADataset) {
  const Dataset dataset = Dataset::open(folder);
  EXPECT_EQ(dataset.train.size(), manifest.train.tokens);
  EXPECT_EQ(dataset.held_out->size(), manifest.held_out.tokens);
  EXPECT_EQ(dataset.tokenizer->size(), 300);
}

TEST_F(Prepared, RefusesANewerVersionByName) {
  edit_manifest("\"format_version\": 1", "\"format_version\": 2");
  EXPECT_THAT(opening(), fails_with("dataset.json: format_version 2 is newer"));
}

TEST_F(Prepared, RefusesFilesOutsideItsFolder) {
  edit_manifest("tokens_train", "../data/tokens_train");
  EXPECT_THAT(opening(), fails_with("names of files in the same folder"));
}

TEST_F(Prepared, NoticesAShardThatWasReplacedOrLost) {
  std::filesystem::rename(folder / manifest.held_out.files[0], folder / manifest.train.files[0]);
  EXPECT_THAT(opening(), fails_with("prepare the data again"));
  std::filesystem::remove(folder / manifest.train.files[0]);
  EXPECT_THAT(opening(), fails_with("tokens_train_000000.bin: No such file"));
}

TEST_F(Prepared, KeepsItsVocabularyBesideADeclaredToken) {
  write_file_atomically(folder / "added_tokens.json", R"({"<pad>": 300})");
  EXPECT_EQ(Dataset::open(folder).tokenizer->size(), 300);
}

TEST_F(Prepared, ATokenFileThatIsWrittenToIsAnErrorAndOneThatIsReplacedIsNot) {
  const Dataset dataset = Dataset::open(folder);
  std::vector<int64_t> before(dataset.train.size());
  std::vector<int64_t> after(before.size());
  dataset.train.read(0, before);
  write_file_atomically(folder / manifest.train.files[0], "other");
  dataset.train.read(0, after);
  EXPECT_EQ(after, before);
  std::filesystem::resize_file(folder / manifest.held_out.files[0], 1030);
  EXPECT_THAT([&] { dataset.held_out->read(0, std::span(after).first(1)); },
              fails_with("tokens_val_000000.bin changed"));
}

TEST_F(Prepared, NoticesAnotherTokenizer) {
  edit_manifest("\"vocabulary\": 300", "\"vocabulary\": 301");
  EXPECT_THAT(opening(), fails_with("its tokenizer.json now has 300"));
}

}  // namespace
}  // namespace depthroute
