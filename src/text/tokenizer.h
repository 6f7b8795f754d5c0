#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace depthroute {

using Token = int32_t;

// A BPE tokenizer in the `tokenizers` library's format. Copies are cheap, and every method is thread-safe.
class Tokenizer {
 public:
  // `path` is a tokenizer.json, or a folder that holds one or else vocab.json and merges.txt.
  static Tokenizer load(const Path& path);
  static std::optional<Tokenizer> load_if_present(const Path& folder);
  // Without the tokens from `vocabulary` on that only the files beside tokenizer.json declare. Data that was prepared
  // before such tokens were read keeps its vocabulary so.
  Tokenizer within(int64_t vocabulary) const;
  // Writes tokenizer.json and tokenizer_config.json, so that transformers' AutoTokenizer opens the folder.
  void save(const Path& folder) const;

  // A prompt, as the `tokenizers` library encodes it: special tokens in the text are recognised, and the
  // post-processor's tokens are added.
  std::vector<Token> encode(std::string_view text) const;
  // A corpus or a rendered chat: special tokens are recognised, and nothing is added. Text that `continues` a document
  // does not get the space that SentencePiece puts before one.
  std::vector<Token> encode_verbatim(std::string_view text, bool continues = false) const;
  // The same, but a special token's spelling stays ordinary text.
  std::vector<Token> encode_plain(std::string_view text, bool continues = false) const;

  // The raw bytes of one token, which may end inside a UTF-8 character. Empty for an id without a token.
  std::string_view bytes_of(Token token) const;
  bool is_special(Token token) const;
  // How many bytes of the text a token stands for, after `previous`. A special or unknown token stands for none, and
  // nor does the space that the tokenizer puts before a text.
  int64_t text_bytes(Token previous, Token token) const;

  // One more than the largest id.
  int64_t size() const;
  // What the post-processor puts before a text, such as Llama's <s>. Empty for most byte-level tokenizers.
  std::span<const Token> start_of_text() const;
  std::optional<Token> end_of_text() const;
  // The first thing that would give some text other ids, in words that speak of "the first" (this) and "the second".
  // Nothing if the two behave alike, however their files are written and whatever they put around a prompt.
  std::optional<std::string> difference_from(const Tokenizer& other) const;

  struct Definition;
  explicit Tokenizer(std::shared_ptr<const Definition> definition) : definition_(std::move(definition)) {}
  const Definition& definition() const { return *definition_; }

 private:
  std::shared_ptr<const Definition> definition_;
};

// Turns generated tokens into text as they come, holding back an unfinished UTF-8 character. Bytes that are not UTF-8
// become U+FFFD.
class StreamingDecoder {
 public:
  explicit StreamingDecoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  std::string push(Token token);
  std::string finish();

 private:
  Tokenizer tokenizer_;
  std::string pending_;
};

}  // namespace depthroute
