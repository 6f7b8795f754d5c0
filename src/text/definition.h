#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer.h"

namespace depthroute {
namespace text {

// The contents of a tokenizer's files, by name.
using TokenizerFiles = std::map<std::string, std::string>;

// What tokenizer.json says, in the order in which text meets it.
struct Components {
  std::vector<AddedToken> added_tokens;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  BpeModel model;
  std::vector<Token> before_prompt;
  std::vector<Token> after_prompt;
  Decoder decoder;
  std::vector<AddedToken> unused_tokens;  // see Tokenizer::within
  bool splits_special_tokens = false;

  std::optional<Token> find(std::string_view spelling) const;
};

}  // namespace text

// The components, arranged for encoding and decoding.
struct Tokenizer::Definition {
  Definition(text::Components components, std::optional<Token> end, text::TokenizerFiles sources);

  std::map<std::string, text::AddedToken> added_tokens;  // by content, the unused ones too
  bool splits_special_tokens;
  text::AddedTokenFinder added_in_original;
  text::Normalizer normalizer;
  text::AddedTokenFinder added_in_normalized;
  text::PreTokenizer pre_tokenizer;
  text::Bpe bpe;
  std::vector<Token> before_prompt;
  std::vector<Token> after_prompt;

  struct Entry {
    std::string bytes;
    bool special = false;
    bool added = false;
  };
  std::vector<Entry> entries;  // by id
  // Whether a space is put before a text, and before what follows an added token.
  bool prefixes_text = false;
  bool prefixes_after_added = false;
  std::optional<Token> end_of_text;
  text::TokenizerFiles files;
};

}  // namespace depthroute
