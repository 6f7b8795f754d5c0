#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/merge_table.h"
#include "text/vocabulary.h"

namespace depthroute::text {

struct BpeModel {
  Vocabulary vocabulary;
  std::vector<Merge> merges;
  bool byte_level = false;     // words start as bytes, not as characters
  bool ignore_merges = false;  // a word that is in the vocabulary is one token
  bool byte_fallback = false;  // a character outside the vocabulary becomes <0xNN> tokens
  std::optional<Token> unknown;
  bool fuse_unknown = false;
};

// Turns words into tokens.
class Bpe {
 public:
  explicit Bpe(BpeModel model);

  void encode(std::string_view word, std::vector<Token>& tokens) const;
  const BpeModel& model() const { return model_; }

 private:
  void encode_cached(std::string_view word, std::vector<Token>& tokens) const;
  void encode_afresh(std::string_view word, std::vector<Token>& symbols) const;
  void split_into_symbols(std::string_view word, std::vector<Token>& symbols) const;
  bool append_fallback_bytes(std::string_view character, std::vector<Token>& symbols) const;

  BpeModel model_;
  MergeTable merge_table_;
  std::array<std::optional<Token>, 256> token_of_byte_;
  std::array<std::optional<Token>, 256> fallback_of_byte_;
  bool may_cut_before_space_marks_;
  uint32_t cache_owner_;
};

}  // namespace depthroute::text
