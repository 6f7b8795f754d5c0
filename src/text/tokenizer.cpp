#include "text/tokenizer.h"

#include "text/definition.h"

namespace depthroute {
namespace {

struct Reading {
  bool with_special = false;
  bool continues = false;
};

void append_tokens(const Tokenizer::Definition& definition, std::string_view text, Reading reading,
                   std::vector<Token>& tokens) {
  if (definition.splits_special_tokens) reading.with_special = false;
  const text::PreTokenizer::WordSink encode_word = [&](std::string_view word) { definition.bpe.encode(word, tokens); };
  definition.added_in_original.split(text, reading.with_special, tokens, [&](std::string_view original) {
    const bool is_first = original.data() == text.data();
    const std::string normalized = definition.normalizer.apply(original, is_first && reading.continues);
    definition.added_in_normalized.split(normalized, reading.with_special, tokens, [&](std::string_view piece) {
      const bool at_start = is_first && !reading.continues && piece.data() == normalized.data();
      definition.pre_tokenizer.split(piece, at_start, encode_word);
    });
  });
}

}  // namespace

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  std::vector<Token> tokens = definition_->before_prompt;
  append_tokens(*definition_, text, {.with_special = true}, tokens);
  tokens.insert(tokens.end(), definition_->after_prompt.begin(), definition_->after_prompt.end());
  return tokens;
}

std::vector<Token> Tokenizer::encode_verbatim(std::string_view text, bool continues) const {
  std::vector<Token> tokens;
  append_tokens(*definition_, text, {.with_special = true, .continues = continues}, tokens);
  return tokens;
}

std::vector<Token> Tokenizer::encode_plain(std::string_view text, bool continues) const {
  std::vector<Token> tokens;
  append_tokens(*definition_, text, {.continues = continues}, tokens);
  return tokens;
}

std::string_view Tokenizer::bytes_of(Token token) const {
  return token >= 0 && token < size() ? definition_->entries[token].bytes : std::string_view();
}

bool Tokenizer::is_special(Token token) const {
  return token >= 0 && token < size() && definition_->entries[token].special;
}

int64_t Tokenizer::text_bytes(Token previous, Token token) const {
  const Definition& rules = *definition_;
  if (is_special(token) || token == rules.bpe.model().unknown) return 0;
  const bool starts_text =
      previous == rules.end_of_text || (!rules.before_prompt.empty() && previous == rules.before_prompt.back());
  const bool follows_added =
      previous >= 0 && previous < size() && rules.entries[previous].added && previous != rules.bpe.model().unknown;
  const bool is_prefixed = starts_text ? rules.prefixes_text : follows_added && rules.prefixes_after_added;
  const std::string_view bytes = bytes_of(token);
  return std::ssize(bytes) - static_cast<int64_t>(is_prefixed && bytes.starts_with(' '));
}

int64_t Tokenizer::size() const { return std::ssize(definition_->entries); }

std::span<const Token> Tokenizer::start_of_text() const { return definition_->before_prompt; }

std::optional<Token> Tokenizer::end_of_text() const { return definition_->end_of_text; }

}  // namespace depthroute
