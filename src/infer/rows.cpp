#include "infer/rows.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "data/corpus/row_file.h"
#include "infer/limits.h"

namespace depthroute {
namespace {

// Spares the tokenizing of a text that is far past kLongestRow.
constexpr int64_t kLongestText = 16'000'000;

void require_length(size_t length, const std::string& origin) {
  if (length <= kLongestRow) return;
  fail(origin, ": a row may have at most ", format_count(kLongestRow), " tokens, and this one has ", length);
}

Row parse_tokens(const Json& list, const std::string& origin, int64_t vocabulary) {
  require(list.is_array(), origin, ": \"tokens\" must be a list of token ids");
  require_length(list.size(), origin);
  Row row{{}, origin};
  row.tokens.reserve(list.size());
  for (const Json& item : list) {
    // Data frames write whole numbers as 5.0.
    const double id = item.is_number() ? item.get<double>() : NAN;
    if (id != std::floor(id)) fail(origin, ": tokens[", row.tokens.size(), "] is not a whole number");
    if (id < 0 || id >= static_cast<double>(vocabulary)) {
      fail(origin, ": token ", to_json_line(item), " is outside the model's vocabulary of ", vocabulary);
    }
    row.tokens.push_back(static_cast<Token>(id));
  }
  return row;
}

// Through its shortest decimal form, so that JSON shows a float's nine digits at most and not a double's seventeen.
double widen(float value) {
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.data(), text.data() + text.size(), value).ptr;
  double wide = 0;
  std::from_chars(text.data(), end, wide);
  return wide;
}

Row tokenized_row(std::vector<Token> tokens, const std::string& origin, int64_t vocabulary) {
  require_length(tokens.size(), origin);
  for (const Token token : tokens) {
    require(token < vocabulary, origin, ": the tokenizer gives token ", token, ", outside the model's vocabulary of ",
            vocabulary);
  }
  return {std::move(tokens), origin};
}

}  // namespace

Row RowEncoder::encode(std::string_view text, const std::string& origin) const {
  require(tokenizer.has_value(), origin,
          ": text needs a usable tokenizer.json in the model's folder; without one, give --input rows of \"tokens\"");
  require(std::ssize(text) <= kLongestText, origin, ": the text is longer than the limit of ",
          format_bytes(kLongestText), "; cut it into several rows");
  return tokenized_row(chat ? chat->encode_user_message(text, origin) : tokenizer->encode(text), origin, vocabulary);
}

std::vector<Row> RowEncoder::read(const Path& path, const Encoding& encoding,
                                  const std::vector<std::string>& flags_only) const {
  std::vector<Row> rows;
  for_each_json_row(path, encoding, [&](const JsonFields& fields) {
    const std::string& origin = fields.origin();
    for (const std::string& key : flags_only) {
      require(!fields.has(key), origin, ": a row cannot set \"", key, "\"; remove it, and use the command's flags");
    }
    if (fields.has("tokens")) {
      rows.push_back(parse_tokens(fields.raw("tokens"), origin, vocabulary));
    } else if (chat) {
      rows.push_back(tokenized_row(chat->encode_row(fields), origin, vocabulary));
    } else {
      require(fields.has("text"), origin, R"(: a row needs "tokens" or "text")",
              fields.has("messages") ? R"(; only generate --chat reads "messages")" : "");
      rows.push_back(encode(fields.get<std::string>("text"), origin));
    }
  });
  require(!rows.empty(), path, R"( holds no rows; write one a line, such as {"text": "Hello"} or {"tokens": [1, 2]})");
  return rows;
}

int64_t longest(std::span<const Row> rows) {
  int64_t most = 0;
  for (const Row& row : rows) most = std::max<int64_t>(most, std::ssize(row.tokens));
  return most;
}

std::string format_scores(std::span<const Token> tokens, std::span<const float> log_probabilities) {
  Json scores = Json::array();
  for (const float score : log_probabilities) scores.push_back(widen(score));
  return to_json_line({{"tokens", tokens}, {"logprobs", std::move(scores)}});
}

}  // namespace depthroute
