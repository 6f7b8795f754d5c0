#include "text/tokenizer.h"

#include "text/characters.h"
#include "text/definition.h"

namespace depthroute {
namespace {

void append_tokens(const Tokenizer::Definition& definition, std::string_view text, bool with_special,
                   std::vector<Token>& tokens) {
  const text::PreTokenizer::WordSink encode_word = [&](std::string_view word) { definition.bpe.encode(word, tokens); };
  definition.added_in_original.split(text, with_special, tokens, [&](std::string_view original) {
    const std::string normalized = definition.normalizer.apply(original);
    definition.added_in_normalized.split(normalized, with_special, tokens, [&](std::string_view piece) {
      const bool at_start = original.data() == text.data() && piece.data() == normalized.data();
      definition.pre_tokenizer.split(piece, at_start, encode_word);
    });
  });
}

}  // namespace

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  std::vector<Token> tokens = definition_->before_prompt;
  append_tokens(*definition_, text, /*with_special=*/true, tokens);
  tokens.insert(tokens.end(), definition_->after_prompt.begin(), definition_->after_prompt.end());
  return tokens;
}

std::vector<Token> Tokenizer::encode_plain(std::string_view text) const {
  std::vector<Token> tokens;
  append_tokens(*definition_, text, /*with_special=*/false, tokens);
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string bytes;
  for (const Token token : tokens) bytes += bytes_of(token);
  if (definition_->strips_first_space && bytes.starts_with(' ')) bytes.erase(0, 1);
  return text::as_valid_text(bytes);
}

std::string_view Tokenizer::bytes_of(Token token) const {
  return token >= 0 && token < size() ? definition_->entries[token].bytes : std::string_view();
}

bool Tokenizer::is_special(Token token) const {
  return token >= 0 && token < size() && definition_->entries[token].special;
}

int64_t Tokenizer::size() const { return std::ssize(definition_->entries); }

std::optional<Token> Tokenizer::end_of_text() const { return definition_->end_of_text; }

uint64_t Tokenizer::fingerprint() const { return definition_->fingerprint; }

}  // namespace depthroute
