#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/byte_alphabet.h"
#include "text/definition.h"

namespace depthroute {
namespace {

using Definition = Tokenizer::Definition;
using Words = std::vector<std::string>;

// As JSON writes a string, so that spaces and control characters show.
std::string shown(const std::string& text) {
  return Json(text.substr(0, 200)).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// By id. An added token is the same whether or not the vocabulary lists it too.
Words spellings_of(const Definition& definition) {
  Words spellings;
  const auto put = [&spellings](size_t id, const std::string& spelling) {
    if (id >= spellings.size()) spellings.resize(id + 1);
    spellings[id] = std::max(spellings[id], spelling);
  };
  for (const auto& [spelling, id] : definition.bpe.model().vocabulary) put(id, spelling);
  for (const auto& [content, token] : definition.added_tokens) put(token.id, content);
  return spellings;
}

Words merges_of(const Definition& definition, const Words& spellings) {
  Words merges;
  for (const text::Merge& merge : definition.bpe.model().merges) {
    merges.push_back(spellings[merge.left] + " " + spellings[merge.right]);
  }
  return merges;
}

// Being special changes no id.
std::string how_found(const Definition& definition, const std::string& content) {
  const auto entry = definition.added_tokens.find(content);
  if (entry == definition.added_tokens.end() || (entry->second.special && definition.splits_special_tokens)) {
    return "ordinary text";
  }
  const text::AddedToken& token = entry->second;
  return concat("an added token", token.normalized && !definition.normalizer.steps.empty() ? ", normalized" : "",
                token.single_word ? ", single_word" : "", token.strips_left ? ", lstrip" : "",
                token.strips_right ? ", rstrip" : "");
}

// Whether ignore_merges gives some word a token that the merges would not.
bool skips_merges(const Definition& definition) {
  const text::BpeModel& model = definition.bpe.model();
  if (!model.ignore_merges) return false;
  text::BpeModel merging = model;
  merging.ignore_merges = false;
  const text::Bpe bpe(std::move(merging));
  return std::ranges::any_of(model.vocabulary, [&](const auto& entry) {
    if (definition.added_tokens.contains(entry.first)) return false;
    const std::optional<std::string> word = model.byte_level ? text::bytes_spelled(entry.first) : entry.first;
    std::vector<Token> tokens;
    if (word) bpe.encode(*word, tokens);
    return word && tokens != std::vector{entry.second};
  });
}

// What becomes of text that the vocabulary lacks. Where it has every byte, there is none.
std::string fallback_of(const text::BpeModel& model) {
  bool has_bytes = model.byte_level;
  bool has_fallback = model.byte_fallback;
  for (int byte = 0; byte < 256; ++byte) {
    has_bytes = has_bytes && model.vocabulary.contains(text::spell_bytes(std::string(1, static_cast<char>(byte))));
    has_fallback = has_fallback && model.vocabulary.contains(text::spell_fallback_byte(byte));
  }
  if (has_bytes) return "ByteLevel";
  if (has_fallback && !model.byte_level) return "byte_fallback";
  return concat(model.byte_level ? "ByteLevel, " : "", model.byte_fallback ? "byte_fallback, " : "", "unk_token ",
                model.unknown ? std::to_string(*model.unknown) : "none",
                model.unknown && model.fuse_unknown ? ", fuse_unk" : "");
}

std::string contrast(const std::string& subject, const std::string& first, const std::string& second) {
  return concat(subject, " is ", first, " in the first and ", second, " in the second");
}

// `first_number` is that of a list's first item.
std::optional<std::string> contrast_lists(const char* item, int64_t first_number, const Words& first,
                                          const Words& second) {
  const auto [one, other] = std::ranges::mismatch(first, second);
  if (one == first.end() && other == second.end()) return std::nullopt;
  return contrast(concat(item, " ", first_number + (one - first.begin())), one == first.end() ? "absent" : shown(*one),
                  other == second.end() ? "absent" : shown(*other));
}

}  // namespace

std::optional<std::string> Tokenizer::difference_from(const Tokenizer& other) const {
  const Definition& first = *definition_;
  const Definition& second = *other.definition_;
  const Words ours = spellings_of(first);
  const Words theirs = spellings_of(second);
  if (auto tokens = contrast_lists("token", 0, ours, theirs)) {
    if (ours.size() == theirs.size()) return tokens;
    return concat("they have ", format_count(std::ssize(ours)), " and ", format_count(std::ssize(theirs)),
                  " tokens, and ", *tokens);
  }
  if (auto merges = contrast_lists("merge", 1, merges_of(first, ours), merges_of(second, theirs))) return merges;
  for (const Definition* side : {&first, &second}) {
    for (const auto& [content, token] : side->added_tokens) {
      const std::string found = how_found(first, content);
      if (found != how_found(second, content)) return contrast(shown(content), found, how_found(second, content));
    }
  }
  if (auto steps = contrast_lists("normalizer step", 1, first.normalizer.describe(), second.normalizer.describe()))
    return steps;
  if (auto steps =
          contrast_lists("pre-tokenizer step", 1, first.pre_tokenizer.describe(), second.pre_tokenizer.describe()))
    return steps;
  const text::BpeModel& one = first.bpe.model();
  const text::BpeModel& two = second.bpe.model();
  if (fallback_of(one) != fallback_of(two))
    return contrast("the rule for rare characters", fallback_of(one), fallback_of(two));
  if (one.ignore_merges != two.ignore_merges && (skips_merges(first) || skips_merges(second))) {
    return contrast("ignore_merges", one.ignore_merges ? "on" : "off", two.ignore_merges ? "on" : "off");
  }
  return std::nullopt;
}

}  // namespace depthroute
