#include "text/tokenizer.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>
#include <utility>

#include "support/scratch.h"

namespace depthroute {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;
using testing::Scratch;

constexpr std::string_view kByteLevel = R"({
  "added_tokens": [{"id": 8, "content": "<|endoftext|>", "special": true},
                   {"id": 9, "content": "<é>", "special": false}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "Ã": 5, "©": 6, "aa": 7},
            "merges": ["a b", "Ġ ab", "a a"]}})";

constexpr std::string_view kSentencePiece = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 1, "content": "</s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "NFC"}, {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}], "special_tokens": {"<s>": {"ids": [0]}}},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>", "merges": [["▁", "a"]],
    "vocab": {"<s>": 0, "</s>": 1, "<unk>": 2, "<0xC3>": 3, "<0xA9>": 4, "<0xFF>": 5, "▁": 6, "a": 7, "▁a": 8}}})";

Tokenizer from_json(std::string_view json) { return Tokenizer::load(Scratch().write("tokenizer.json", json)); }

std::string replaced(std::string_view json, std::string_view old_part, std::string_view new_part) {
  return std::string(json).replace(json.find(old_part), old_part.size(), new_part);
}

std::string decode(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  StreamingDecoder decoder(tokenizer);
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  return text + decoder.finish();
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer = from_json(kByteLevel);
  EXPECT_THAT(tokenizer.encode("aab ab"), ElementsAre(0, 3, 4));
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(7, 0));
  EXPECT_EQ(tokenizer.size(), 10);
}

TEST(Tokenizer, PlainTextHasNoSpecialTokens) {
  EXPECT_THAT(from_json(kByteLevel).encode("a<|endoftext|><é>"), ElementsAre(0, 8, 9));
  // This vocabulary has none of the special token's letters, so they vanish.
  EXPECT_THAT(from_json(kByteLevel).encode_plain("a<|endoftext|><é>"), ElementsAre(0, 9));
  EXPECT_THAT(from_json(kSentencePiece).encode("a a"), ElementsAre(0, 8, 8));
  EXPECT_THAT(from_json(kSentencePiece).encode_plain("a a"), ElementsAre(8, 8));
}

TEST(Tokenizer, VerbatimTextGetsNoSecondStart) {
  const Tokenizer tokenizer = from_json(kSentencePiece);
  EXPECT_THAT(tokenizer.start_of_text(), ElementsAre(0));
  EXPECT_THAT(tokenizer.encode_verbatim("<s>a</s>"), ElementsAre(0, 8, 1));
  EXPECT_TRUE(from_json(kByteLevel).start_of_text().empty());
}

TEST(Tokenizer, TheRestOfADocumentGetsNoFirstSpace) {
  const Tokenizer tokenizer = from_json(kSentencePiece);
  EXPECT_THAT(tokenizer.encode_plain(" a"), ElementsAre(6, 8));
  EXPECT_THAT(tokenizer.encode_plain(" a", /*continues=*/true), ElementsAre(8));
}

TEST(Tokenizer, DecodesBytesAndAddedTokens) {
  const Tokenizer tokenizer = from_json(kByteLevel);
  EXPECT_EQ(decode(tokenizer, {4, 5, 6, 9, 8}), " abé<é><|endoftext|>");
  EXPECT_EQ(decode(tokenizer, {5, 0, -1, 10}), "\uFFFDa");
  EXPECT_EQ(tokenizer.bytes_of(5), "\xC3");
  EXPECT_TRUE(tokenizer.is_special(8));
  EXPECT_FALSE(tokenizer.is_special(9));
  EXPECT_FALSE(tokenizer.is_special(10));
}

TEST(Tokenizer, SentencePieceFallsBackToBytes) {
  const Tokenizer tokenizer = from_json(kSentencePiece);
  EXPECT_THAT(tokenizer.encode_plain("ae\u0301 a\xFF"), ElementsAre(8, 3, 4, 8, 5));
  EXPECT_EQ(decode(tokenizer, {8, 3, 4, 8}), " aé a");
}

TEST(Tokenizer, ANormalizedTokenGivesBackTheSpaceThatItTook) {
  const Tokenizer tokenizer = from_json(replaced(kSentencePiece, R"("</s>", )", R"("</s>", "normalized": true, )"));
  EXPECT_THAT(tokenizer.encode_verbatim("a </s>"), ElementsAre(8, 1));
  EXPECT_EQ(decode(tokenizer, {8, 1}), " a </s>");
}

TEST(StreamingDecoder, HoldsBackAnUnfinishedCharacter) {
  StreamingDecoder decoder(from_json(kSentencePiece));
  EXPECT_EQ(decoder.push(8), " a");
  EXPECT_EQ(decoder.push(3), "");
  EXPECT_EQ(decoder.push(4), "é");
  EXPECT_EQ(decoder.push(4), "\uFFFD");
  EXPECT_EQ(decoder.push(3), "");
  EXPECT_EQ(decoder.push(3), "\uFFFD");
  EXPECT_EQ(decoder.finish(), "\uFFFD");
  EXPECT_EQ(decoder.finish(), "");
}

TEST(Tokenizer, EncodesHugeWords) {
  constexpr size_t kLength = 1'000'000;
  EXPECT_EQ(from_json(kByteLevel).encode(std::string(kLength, 'a')), std::vector<Token>(kLength / 2, 7));
  EXPECT_EQ(from_json(kByteLevel).encode(std::string(kLength, ' ')), std::vector<Token>(kLength, 2));
}

TEST(Tokenizer, TheCharacterThatUnicodeExpandsMostIsWithinTheLimitOnGrowth) {
  std::string text;
  for (int count = 0; count < 1000; ++count) text += "\uFDFA";
  // Four words each, so three spaces, and one before the text.
  const Tokenizer tokenizer = from_json(replaced(kSentencePiece, "NFC", "NFKD"));
  EXPECT_EQ(std::ranges::count(tokenizer.encode_plain(text), 6), 3001);
}

TEST(Tokenizer, ThreadsAndTokenizersDoNotShareCachedWords) {
  const Tokenizer merging = from_json(kByteLevel);
  const Tokenizer other = from_json(replaced(kByteLevel, R"("a b", "Ġ ab", )", ""));
  std::atomic<int> wrong = 0;
  const auto work = [&] {
    for (int round = 0; round < 1000; ++round) {
      wrong += merging.encode("ab") != std::vector{3} || other.encode("ab") != std::vector{0, 1};
    }
  };
  std::thread second(work);
  work();
  second.join();
  EXPECT_EQ(wrong, 0);
}

std::string difference(std::string_view json, std::string_view old_part, std::string_view new_part) {
  return from_json(json).difference_from(from_json(replaced(json, old_part, new_part))).value_or("none");
}

TEST(Tokenizer, ThoseThatBehaveAlikeAreTheSame) {
  EXPECT_EQ(difference(kByteLevel, R"("a b")", R"(["a", "b"])"), "none");
  EXPECT_EQ(difference(kByteLevel, R"("a": 0, "b": 1)", R"("b": 1, "a": 0)"), "none");
  EXPECT_EQ(difference(kByteLevel, R"("aa": 7)", R"("aa": 7, "<|endoftext|>": 8)"), "none");
  EXPECT_EQ(difference(kByteLevel, R"("special": false)", R"("special": true)"), "none");
  EXPECT_EQ(difference(kByteLevel, R"("type": "BPE")", R"("type": "BPE", "ignore_merges": true)"), "none");
  EXPECT_EQ(difference(kSentencePiece, R"({"SpecialToken": {"id": "<s>"}}, )", ""), "none");
}

TEST(Tokenizer, ADifferenceIsNamed) {
  EXPECT_EQ(difference(kByteLevel, R"("Ã": 5, "©": 6)", R"("Ã": 6, "©": 5)"),
            R"(token 5 is "Ã" in the first and "©" in the second)");
  EXPECT_EQ(difference(kByteLevel, R"("special": false})", R"("special": false}, {"content": "<x>"})"),
            R"(they have 10 and 11 tokens, and token 10 is absent in the first and "<x>" in the second)");
  EXPECT_THAT(difference(kByteLevel, R"("Ġ ab", "a a")", R"("a a", "Ġ ab")"),
              HasSubstr(R"(merge 2 is "Ġ ab" in the first)"));
  EXPECT_THAT(difference(kByteLevel, R"("special": false)", R"("rstrip": true)"), HasSubstr("rstrip in the second"));
  EXPECT_THAT(difference(kByteLevel, R"(space": false)", R"(space": true)"), HasSubstr("pre-tokenizer step 1"));
  EXPECT_THAT(difference(kSentencePiece, "NFC", "NFKC"),
              HasSubstr(R"(normalizer step 1 is "NFC" in the first and "NFKC")"));
  EXPECT_THAT(difference(kSentencePiece, R"("byte_fallback": true,)", ""), HasSubstr("rare characters"));
  const std::string unreachable = replaced(kByteLevel, R"(, "a a")", "");
  EXPECT_THAT(difference(unreachable, R"("type": "BPE")", R"("ignore_merges": true)"),
              HasSubstr("ignore_merges is off"));
}

TEST(Tokenizer, TextBytesAreThoseOfTheText) {
  const auto bytes_in = [](const Tokenizer& tokenizer, std::string_view text) {
    int64_t bytes = 0;
    Token previous = *tokenizer.end_of_text();
    for (const Token token : tokenizer.encode(text))
      bytes += tokenizer.text_bytes(std::exchange(previous, token), token);
    return bytes;
  };
  EXPECT_EQ(bytes_in(from_json(kSentencePiece), "a aé"), 5);
  EXPECT_EQ(bytes_in(from_json(kSentencePiece), " a</s>a"), 3);
  EXPECT_EQ(bytes_in(from_json(kSentencePiece), "az"), 1) << "z is unknown";
  EXPECT_EQ(bytes_in(from_json(replaced(kSentencePiece, R"("decoder")", R"("unused")")), "a aé"), 5);
  EXPECT_EQ(bytes_in(from_json(kByteLevel), " ab ab"), 6);
  EXPECT_EQ(bytes_in(from_json(replaced(kByteLevel, R"(space": false)", R"(space": true)")), "ab ab"), 5);
}

TEST(TokenizerFiles, EndOfTextFollowsTheCompanionFiles) {
  const Scratch folder;
  folder.write("tokenizer.json", kSentencePiece);
  EXPECT_EQ(Tokenizer::load(folder.path()).end_of_text(), 1);
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "<unk>"}})");
  EXPECT_EQ(Tokenizer::load(folder.path()).end_of_text(), 2);
  folder.write("tokenizer_config.json", R"({"eos_token": "<s>", "add_bos_token": true, "pad_token": null})");
  EXPECT_EQ(Tokenizer::load(folder.path()).end_of_text(), 2);
  folder.write("tokenizer_config.json", R"({"eos_token": "<s>", "added_tokens_decoder": {}})");
  EXPECT_EQ(Tokenizer::load(folder / "tokenizer.json").end_of_text(), 0);
  EXPECT_EQ(from_json(replaced(kByteLevel, "<|endoftext|>", "<stop>")).end_of_text(), std::nullopt);
}

TEST(TokenizerFiles, TheConfigAddsTheTokensThatOnlyItLists) {
  const Scratch folder;
  folder.write("tokenizer.json", kByteLevel);
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"11": {"content": "</think>"},
      "10": {"content": "<think>", "special": true}, "8": {"content": "<|endoftext|>", "special": true}}})");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  EXPECT_THAT(tokenizer.encode("<think>a</think><|endoftext|>"), ElementsAre(10, 0, 11, 8));
  EXPECT_EQ(decode(tokenizer, {10, 11}), "<think></think>");
  EXPECT_TRUE(tokenizer.is_special(10));
}

TEST(TokenizerFiles, AStoredVocabularyLeavesOutOnlyTheTokensDeclaredBeside) {
  const Scratch folder;
  folder.write("tokenizer.json", kByteLevel);
  folder.write("tokenizer_config.json", R"({"eos_token": "<end>"})");
  const Tokenizer whole = Tokenizer::load(folder.path());
  EXPECT_EQ(whole.end_of_text(), 10);
  EXPECT_EQ(whole.within(10).size(), 10);
  EXPECT_EQ(whole.within(10).end_of_text(), 8);
  EXPECT_EQ(whole.within(10).difference_from(whole), std::nullopt);
  EXPECT_EQ(whole.within(9).size(), 10);
}

TEST(TokenizerFiles, SavingKeepsTheLoadedFiles) {
  const Scratch folder;
  const std::map<std::string, std::string_view> files{
      {"tokenizer.json", kByteLevel},
      {"tokenizer_config.json", R"({"tokenizer_class":  "GPT2Tokenizer"})"},
      {"special_tokens_map.json", "{}"},
      {"chat_template.jinja", "{{ messages }}"},
      {"additional_chat_templates/tool_use.jinja", "{{ tools }}"}};
  for (const auto& [name, contents] : files) folder.write(name, contents);
  Tokenizer::load(folder.path()).save(folder / "copy");
  for (const auto& [name, contents] : files) EXPECT_EQ(read_file(folder / "copy" / name, 10'000), contents);
}

TEST(TokenizerFiles, SavingNamesAClassWhereTheConfigHasNone) {
  const Scratch folder;
  folder.write("tokenizer.json", kByteLevel);
  folder.write("tokenizer_config.json", R"({"model_max_length": 1024})");
  Tokenizer::load(folder.path()).save(folder / "copy");
  const std::string config = read_file(folder / "copy/tokenizer_config.json", 10'000);
  EXPECT_THAT(config, HasSubstr(R"("model_max_length": 1024)"));
  EXPECT_THAT(config, HasSubstr(R"("tokenizer_class": "PreTrainedTokenizerFast")"));
  EXPECT_THAT(config, HasSubstr(R"("eos_token": "<|endoftext|>")"));
}

TEST(TokenizerFiles, MergesMayHaveAnyLineEndsButMustBeThere) {
  const Scratch folder;
  folder.write("vocab.json", R"({"a": 0, "b": 1, "ab": 2, "abb": 3})");
  folder.write("merges.txt", "#version: 0.2\ra b\r\nab b");
  EXPECT_THAT(Tokenizer::load_if_present(folder.path())->encode("abb"), ElementsAre(3));
  folder.write("merges.txt", "");
  EXPECT_THAT([&] { Tokenizer::load(folder.path()); }, fails_with("merges.txt is empty"));
}

TEST(TokenizerFiles, AFolderMayHaveNoTokenizer) {
  const Scratch folder;
  EXPECT_FALSE(Tokenizer::load_if_present(folder.path()).has_value());
  EXPECT_THAT([&] { Tokenizer::load(folder.path()); }, fails_with("has no tokenizer.json"));
}

TEST(TokenizerFiles, ABrokenFileIsRefusedWithItsCause) {
  const auto loading = [](std::string_view old_part, std::string_view new_part) {
    return [=] { from_json(replaced(kByteLevel, old_part, new_part)); };
  };
  EXPECT_THAT([] { from_json(kByteLevel.substr(0, 100)); }, fails_with("tokenizer.json: invalid JSON"));
  EXPECT_THAT([] { from_json("{}"); }, fails_with("it has no 'model'"));
  EXPECT_THAT([] { from_json(R"({"model": {"unk_id": 0, "vocab": []}})"); }, fails_with("'Unigram' is not"));
  EXPECT_THAT([] { from_json(R"({"model": {"max_input_chars_per_word": 9}})"); }, fails_with("'WordPiece' is not"));
  EXPECT_THAT(loading(R"("a": 0)", R"("a": -1)"), fails_with("the id of 'a'"));
  EXPECT_THAT(loading(R"("a": 0)", R"("a": 4000000000)"), fails_with("the id of 'a'"));
  EXPECT_THAT(loading(R"("a a")", R"("b a")"), fails_with("'ba' is in 'merges' but not in 'vocab'"));
  EXPECT_THAT(loading(R"("a a")", R"(["a"])"), fails_with("merge 3 is not a pair"));
  EXPECT_THAT(loading(R"("ByteLevel")", R"("Split", "behavior": "Isolated", "pattern": {"Regex": "(a"})"),
              fails_with(R"(pre_tokenizer: in the pattern "(a": missing closing parenthesis)"));
}

}  // namespace
}  // namespace depthroute
