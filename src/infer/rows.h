#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/text_reader.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace depthroute {

// What score and generate read and write: rows of tokens, one JSON object a line.

struct Row {
  std::vector<Token> tokens;
  std::string origin;  // "file:line", or the flag that gave it
};

// Turns users' input into rows that a model can read.
struct RowEncoder {
  int64_t vocabulary;
  const std::optional<Tokenizer>& tokenizer;
  // If set, text is a user's turn in a conversation.
  ChatTemplate* chat = nullptr;

  Row encode(std::string_view text, const std::string& origin) const;
  // Each line has `tokens`, or else `text` or a chat's `messages`. Fails at the first bad line, so nothing runs unless
  // all of them can. A row that has one of `flags_only` would be read without the setting that it asks for.
  std::vector<Row> read(const Path& path, const Encoding& encoding = {},
                        const std::vector<std::string>& flags_only = {}) const;
};

// The number of tokens in the longest row.
int64_t longest(std::span<const Row> rows);

std::string format_scores(std::span<const Token> tokens, std::span<const float> log_probabilities);

}  // namespace depthroute
