#include "text/pattern_syntax.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/error.h"
#include "text/characters.h"

namespace depthroute::text {
namespace {

// PCRE2's \s also takes U+180E, and its \w lacks the marks.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside brackets, Oniguruma's \w takes Latin-1's superscripts and fractions too.
constexpr std::string_view kLatin1Numbers = R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})";

bool is_among(char letter, std::string_view letters) { return letters.find(letter) != std::string_view::npos; }

// The escape at the start of `rest`, with its argument: \s, \p{L}, \x{85}, \x7F, \u00A0.
std::string_view leading_escape(std::string_view rest) {
  require(rest.size() > 1, "it ends in a backslash");
  if (is_among(rest[1], "pPx") && rest.substr(2).starts_with('{')) {
    return rest.substr(0, std::min(rest.find('}'), rest.size()) + 1);
  }
  if (rest[1] == 'x') return rest.substr(0, 4);
  return rest.substr(0, rest[1] == 'u' ? 6 : 2);
}

// To PCRE2, a script's bare name also means the punctuation that it shares with others.
std::string translate_property(std::string_view escape) {
  const size_t start = escape.find_first_not_of('^', 3);
  const std::string_view name = escape.substr(start, escape.size() - start - 1);
  const bool is_category = name.size() <= 2 && name != "Yi";
  return concat(escape.substr(0, start), is_category ? "" : "sc:", name, "}");
}

std::string translate_escape(std::string_view escape, bool in_class) {
  const char letter = escape[1];
  const std::string word = concat("[", kWordCharacters, kLatin1Numbers, "]");
  const std::string boundary = concat("(?<=", word, ")(?!", word, ")|(?<!", word, ")(?=", word, ")");
  if (letter == 's') return in_class ? std::string(kSpaces) : concat("[", kSpaces, "]");
  if (letter == 'S') return in_class ? R"(\P{White_Space})" : concat("[^", kSpaces, "]");
  if (letter == 'w') return in_class ? std::string(kWordCharacters) : word;
  if (letter == 'W' && !in_class) return "[^" + word.substr(1);
  if (letter == 'b' && !in_class) return "(?:" + boundary + ")";
  if (letter == 'B' && !in_class) return "(?!" + boundary + ")";
  if (letter == 'v') return R"(\x0B)";
  if (letter == 'u') return concat(R"(\x{)", escape.substr(2), "}");
  if (is_among(letter, "pP") && escape.size() > 4 && escape.ends_with('}')) return translate_property(escape);
  // \x80 and above are bytes to Oniguruma.
  const bool is_code = letter == 'x' && escape.size() >= 4 && (escape[2] == '{' || escape[2] < '8');
  require(is_code || is_among(letter, "tnrfaedDAzZ") || std::isalnum(static_cast<unsigned char>(letter)) == 0, escape,
          " is not supported", in_class ? " in brackets" : "");
  return std::string(escape);
}

class Translation {
 public:
  explicit Translation(std::string_view expression) : rest_(expression) {
    if (rest_.starts_with("(?i)")) {
      copy(4);
      ignores_case_.back() = true;
    }
    while (!rest_.empty()) {
      // Oniguruma folds classes too, and one letter into several.
      require(!ignores_case_.back() || (is_ascii(rest_[0]) && !rest_.starts_with("\\p") && !rest_.starts_with("\\P")),
              "ignoring case is supported only for ASCII");
      if (rest_[0] == '\\') {
        take_escape();
      } else if (rest_[0] == '[' || class_depth_ > 0) {
        take_in_class();
      } else {
        take_outside_class();
      }
    }
  }

  const std::string& result() const { return result_; }

 private:
  void copy(size_t length) {
    result_ += rest_.substr(0, length);
    rest_.remove_prefix(length);
  }

  void take_escape() {
    const std::string_view escape = leading_escape(rest_);
    result_ += translate_escape(escape, class_depth_ > 0);
    rest_.remove_prefix(escape.size());
  }

  // A class within a class adds its members, so it only loses its brackets.
  void take_in_class() {
    const auto starts_with = [this](const char* start) { return rest_.starts_with(start); };
    require(!starts_with("[]") && !starts_with("[^]"), "a class that starts with ] is not supported");
    const bool is_inner_bracket = (rest_[0] == '[' && class_depth_ > 0) || (rest_[0] == ']' && class_depth_ > 1);
    const bool would_join = is_inner_bracket && (result_.ends_with('-') || rest_.substr(1).starts_with('-'));
    require(class_depth_ == 0 || (!would_join && std::ranges::none_of(std::array{"&&", "[^", "[:"}, starts_with)),
            "nested character classes are supported only as plain unions");
    class_depth_ += static_cast<int>(rest_[0] == '[') - static_cast<int>(rest_[0] == ']');
    is_inner_bracket ? rest_.remove_prefix(1) : copy(1);
  }

  void take_outside_class() {
    const auto starts_with = [this](const char* start) { return rest_.starts_with(start); };
    require(!starts_with("}+"), "{n,m}+ is not supported");
    require(!starts_with("{,"), "{,m} is not supported");
    if (rest_[0] == '{') {
      const size_t after_count = std::min(rest_.find_first_not_of("0123456789", 1), rest_.size());
      require(!rest_.substr(after_count).starts_with("}?"), "{n}? is not supported");
    }
    if (starts_with("(?") || starts_with("(*")) {
      constexpr std::array kGroups{"(?:", "(?i:", "(?=", "(?!", "(?<", "(?>"};
      require(std::ranges::any_of(kGroups, starts_with), rest_.substr(0, 3), " is not supported");
    }
    if (rest_[0] == '(') ignores_case_.push_back(ignores_case_.back() || starts_with("(?i:"));
    if (rest_[0] == ')' && ignores_case_.size() > 1) ignores_case_.pop_back();
    copy(1);
  }

  std::string_view rest_;
  std::string result_;
  int class_depth_ = 0;
  std::vector<bool> ignores_case_{false};  // for each open group
};

}  // namespace

std::string translate_to_pcre2(std::string_view expression) { return Translation(expression).result(); }

}  // namespace depthroute::text
