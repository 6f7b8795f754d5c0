#include "text/bpe_trainer.h"

#include <algorithm>
#include <map>

#include "base/random.h"
#include "support/scratch.h"
#include "text/characters.h"
#include "text/merge_learner.h"
#include "text/word_counts.h"

namespace depthroute {
namespace {

using testing::fails_with;
using Pair = std::pair<Token, Token>;

std::string random_text(Random& random, std::string_view letters, int64_t length) {
  std::string text(length, ' ');
  for (char& letter : text) letter = letters[random.below(std::ssize(letters))];
  return text;
}

// Counts every pair anew before each merge.
std::vector<Pair> learn_naively(const text::StringMap<int64_t>& word_counts) {
  std::vector<std::pair<std::vector<Token>, int64_t>> words;
  words.reserve(word_counts.size());
  for (const auto& [word, count] : word_counts) words.emplace_back(std::vector<Token>(word.begin(), word.end()), count);
  std::vector<Pair> merges;
  while (true) {
    std::map<Pair, int64_t> counts;
    for (const auto& [word, count] : words) {
      for (size_t at = 1; at < word.size(); ++at) counts[{word[at - 1], word[at]}] += count;
    }
    if (counts.empty()) return merges;
    const Pair best = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    for (auto& [word, count] : words) {
      for (int64_t at = 1; at < std::ssize(word); ++at) {
        if (Pair(word[at - 1], word[at]) != best) continue;
        word[at - 1] = static_cast<Token>(256 + merges.size());
        word.erase(word.begin() + at);
      }
    }
    merges.push_back(best);
  }
}

TEST(MergeLearner, AgreesWithCountingAnew) {
  Random random(1);
  text::StringMap<int64_t> words;
  // Few letters make many ties and overlapping pairs.
  for (int word = 0; word < 150; ++word) words[random_text(random, "aaabc", 1 + random.below(14))] += 1 + word % 3;
  std::vector<Pair> learned;
  for (const text::Merge& merge : text::learn_merges(words, 10'000)) learned.emplace_back(merge.left, merge.right);
  EXPECT_GT(learned.size(), 100U);
  EXPECT_EQ(learned, learn_naively(words));
}

TEST(WordCounts, ForgetsRareWordsToStayWithinItsRoom) {
  text::WordCounts words(1000);
  for (int round = 0; round < 5000; ++round) {
    words.add("common");
    words.add(std::to_string(10'000 + round));
  }
  EXPECT_LE(words.counts().size(), 1000U / 5);
  EXPECT_EQ(words.counts().at("common"), 5000);
}

TEST(BpeTrainer, MakesTheVocabularyAskedForAndSavesIt) {
  Random random(2);
  const std::string text = random_text(random, "abc\"\\@#  \n", 5000);
  BpeTrainer trainer;
  trainer.add(text);
  const Tokenizer tokenizer = trainer.train(400);
  EXPECT_EQ(tokenizer.size(), 400);
  EXPECT_EQ(tokenizer.end_of_text(), 399);
  EXPECT_TRUE(tokenizer.is_special(399));
  EXPECT_LT(tokenizer.encode_plain(text).size(), text.size() * 3 / 4);

  const testing::Scratch folder;
  tokenizer.save(folder.path());
  const Tokenizer loaded = Tokenizer::load(folder.path());
  EXPECT_EQ(loaded.difference_from(tokenizer), std::nullopt);
  EXPECT_EQ(loaded.encode(text), tokenizer.encode(text));
}

TEST(BpeTrainer, StopsWhenNoPairIsLeft) {
  BpeTrainer trainer;
  EXPECT_EQ(trainer.train(1000).size(), 257);
  trainer.add("abc");
  EXPECT_EQ(trainer.train(1000).size(), 259);
  EXPECT_THAT([&] { trainer.train(256); }, fails_with("between 257 and"));
}

TEST(BpeTrainer, AnyBytesSurviveEncoding) {
  Random random(3);
  const std::string bytes = random_text(random, "a \n\x80\xA0\xBF\xC0\xC3\xE0\xED\xF0\xF4\xFF", 20'000) + '\0';
  BpeTrainer trainer;
  trainer.add(bytes);
  const Tokenizer tokenizer = trainer.train(400);
  const std::vector<Token> tokens = tokenizer.encode_plain(bytes);

  std::string restored;
  std::string streamed;
  StreamingDecoder decoder(tokenizer);
  for (const Token token : tokens) {
    restored += tokenizer.bytes_of(token);
    streamed += decoder.push(token);
  }
  EXPECT_EQ(restored, bytes);
  EXPECT_EQ(streamed + decoder.finish(), text::as_valid_text(bytes));
}

}  // namespace
}  // namespace depthroute
