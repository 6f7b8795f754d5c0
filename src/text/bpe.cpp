#include "text/bpe.h"

#include <algorithm>
#include <atomic>

#include "text/byte_alphabet.h"
#include "text/characters.h"

namespace depthroute::text {
namespace {

constexpr std::string_view kSpaceMark = "▁";

// The first place where a run of space marks starts after something else, or npos.
size_t next_word_start(std::string_view text) {
  size_t at = 0;
  while (text.substr(at).starts_with(kSpaceMark)) at += kSpaceMark.size();
  return text.find(kSpaceMark, at);
}

// SentencePiece models take a whole text as one word. If no token reaches across the start of a word, cutting there
// gives the same ids, and lets the cache work.
bool no_token_spans_words(const BpeModel& model) {
  const auto spans_words = [](const auto& entry) { return next_word_start(entry.first) != std::string_view::npos; };
  const bool drops_characters = !model.unknown;  // which would bring the marks on both sides of one together
  return !model.byte_level && !model.ignore_merges && !drops_characters && model.vocabulary.contains(kSpaceMark) &&
         std::ranges::none_of(model.vocabulary, spans_words);
}

// One cache line. A word that collides with another replaces it, so the cache never grows.
struct alignas(64) CachedWord {
  uint32_t owner = 0;
  uint8_t length = 0;
  uint8_t count = 0;
  std::array<char, 26> bytes{};
  std::array<Token, 8> tokens{};
};

CachedWord& cache_slot(std::string_view word) {
  constexpr size_t kSlots = size_t{1} << 16U;
  thread_local std::vector<CachedWord> cache(kSlots);
  return cache[StringHash{}(word) % kSlots];
}

uint32_t new_cache_owner() {
  static std::atomic<uint32_t> owners = 0;
  return ++owners;
}

}  // namespace

Bpe::Bpe(BpeModel model)
    : model_(std::move(model)),
      merge_table_(model_.merges),
      may_cut_before_space_marks_(no_token_spans_words(model_)),
      cache_owner_(new_cache_owner()) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string alone(1, static_cast<char>(byte));
    token_of_byte_[byte] = find_token(model_.vocabulary, model_.byte_level ? spell_bytes(alone) : alone);
    if (model_.byte_fallback) fallback_of_byte_[byte] = find_token(model_.vocabulary, spell_fallback_byte(byte));
  }
}

void Bpe::encode(std::string_view word, std::vector<Token>& tokens) const {
  while (!word.empty()) {
    const std::string_view part = may_cut_before_space_marks_ ? word.substr(0, next_word_start(word)) : word;
    encode_cached(part, tokens);
    word.remove_prefix(part.size());
  }
}

void Bpe::encode_cached(std::string_view word, std::vector<Token>& tokens) const {
  CachedWord& slot = cache_slot(word);
  if (slot.owner == cache_owner_ && word == std::string_view(slot.bytes.data(), slot.length)) {
    for (size_t at = 0; at < slot.count; ++at) tokens.push_back(slot.tokens[at]);
    return;
  }
  thread_local std::vector<Token> symbols;
  encode_afresh(word, symbols);
  tokens.insert(tokens.end(), symbols.begin(), symbols.end());
  if (word.size() > slot.bytes.size() || symbols.size() > slot.tokens.size()) return;
  slot = {.owner = cache_owner_,
          .length = static_cast<uint8_t>(word.size()),
          .count = static_cast<uint8_t>(symbols.size())};
  std::ranges::copy(word, slot.bytes.begin());
  std::ranges::copy(symbols, slot.tokens.begin());
}

void Bpe::encode_afresh(std::string_view word, std::vector<Token>& symbols) const {
  symbols.clear();
  if (model_.ignore_merges) {
    const auto whole = find_token(model_.vocabulary, model_.byte_level ? spell_bytes(word) : std::string(word));
    if (whole) return symbols.push_back(*whole);
  }
  split_into_symbols(word, symbols);
  merge_table_.merge(symbols);
}

// As in the `tokenizers` library, a unit that the vocabulary lacks is dropped if there is no unknown token, and the
// unknown token waits for the next unit that the vocabulary has.
void Bpe::split_into_symbols(std::string_view word, std::vector<Token>& symbols) const {
  bool unknown_pending = false;
  while (!word.empty()) {
    const std::string_view unit = word.substr(0, model_.byte_level ? 1 : first_character(word).length);
    word.remove_prefix(unit.size());
    const std::optional<Token> token =
        unit.size() == 1 ? token_of_byte_[static_cast<unsigned char>(unit[0])] : find_token(model_.vocabulary, unit);
    if (token) {
      if (unknown_pending) symbols.push_back(*model_.unknown);
      unknown_pending = false;
      symbols.push_back(*token);
    } else if (!append_fallback_bytes(unit, symbols) && model_.unknown) {
      if (unknown_pending && !model_.fuse_unknown) symbols.push_back(*model_.unknown);
      unknown_pending = true;
    }
  }
  if (unknown_pending) symbols.push_back(*model_.unknown);
}

bool Bpe::append_fallback_bytes(std::string_view character, std::vector<Token>& symbols) const {
  const auto fallback = [this](char byte) { return fallback_of_byte_[static_cast<unsigned char>(byte)]; };
  if (!std::ranges::all_of(character, [&](char byte) { return fallback(byte).has_value(); })) return false;
  for (const char byte : character) symbols.push_back(*fallback(byte));
  return true;
}

}  // namespace depthroute::text
