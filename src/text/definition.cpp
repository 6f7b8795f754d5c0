#include "text/definition.h"

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {
namespace {

// Finding added tokens takes time by the longest one's length, and memory by that of all.
constexpr size_t kLongestAddedToken = 1024;
constexpr size_t kMostAddedBytes = 8'000'000;

// Whether the rules put anything before a word.
bool adds_prefix(const text::Normalizer& normalizer, const text::PreTokenizer& pre_tokenizer, bool at_start) {
  std::string words;
  pre_tokenizer.split(normalizer.apply("a"), at_start, [&words](std::string_view word) { words += word; });
  return words.size() > 1;
}

// As they stand in the text in which they are looked for.
std::vector<std::string> spell_added_tokens(const std::vector<text::AddedToken>& tokens,
                                            const text::Normalizer& normalizer) {
  std::vector<std::string> spellings;
  size_t bytes = 0;
  for (const text::AddedToken& token : tokens) {
    spellings.push_back(token.normalized ? normalizer.apply(token.content) : token.content);
    bytes += spellings.back().size();
    require(spellings.back().size() <= kLongestAddedToken, "added token ", token.id, " is longer than the limit of ",
            kLongestAddedToken, " bytes");
    if (bytes > kMostAddedBytes) fail("the added tokens are longer than the limit of ", format_bytes(kMostAddedBytes));
  }
  return spellings;
}

}  // namespace

std::optional<Token> text::Components::find(std::string_view spelling) const {
  for (const AddedToken& token : added_tokens) {
    if (token.content == spelling) return token.id;
  }
  return find_token(model.vocabulary, spelling);
}

Tokenizer::Definition::Definition(text::Components components, std::optional<Token> end, text::TokenizerFiles sources)
    : splits_special_tokens(components.splits_special_tokens),
      normalizer(std::move(components.normalizer)),
      pre_tokenizer(std::move(components.pre_tokenizer)),
      bpe(std::move(components.model)),
      before_prompt(std::move(components.before_prompt)),
      after_prompt(std::move(components.after_prompt)),
      prefixes_text(adds_prefix(normalizer, pre_tokenizer, true)),
      prefixes_after_added(adds_prefix(normalizer, pre_tokenizer, false)),
      end_of_text(end),
      files(std::move(sources)) {
  const text::Decoder& decoder = components.decoder;
  const auto entry = [this](size_t id) -> Entry& {
    if (id >= entries.size()) entries.resize(id + 1);
    return entries[id];
  };
  for (const auto& [spelling, id] : bpe.model().vocabulary) entry(id).bytes = decoder.bytes_of(spelling);
  for (const text::AddedToken& token : components.unused_tokens) added_tokens[token.content] = token;
  const std::vector<std::string> spellings = spell_added_tokens(components.added_tokens, normalizer);
  for (size_t index = 0; index < spellings.size(); ++index) {
    const text::AddedToken& token = components.added_tokens[index];
    const std::string& spelling = spellings[index];
    (token.normalized ? added_in_normalized : added_in_original).add(spelling, token);
    added_tokens[token.content] = token;
    entry(token.id).special = token.special;
    entry(token.id).added = true;
    // An added token is spelled as it stands in the text, even beside a byte-level vocabulary. Under Llama 2's
    // normalizer, that includes the space before it.
    if (spelling != token.content || !bpe.model().vocabulary.contains(token.content)) {
      entry(token.id).bytes = decoder.replacements.apply(spelling);
    }
  }
}

}  // namespace depthroute
