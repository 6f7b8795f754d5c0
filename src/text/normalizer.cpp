#include "text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/characters.h"

namespace depthroute::text {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

// Replacements multiply, so a few could fill any memory. NFKD at most makes 33 bytes of 3.
constexpr size_t kMostGrowth = 16;
constexpr size_t kRoomForPrefix = 64;

void append_decomposed(char32_t code, bool compatibility, Codes& codes) {
  std::array<utf8proc_int32_t, 32> parts{};  // the longest decomposition has 18
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  const auto count =
      utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering is quadratic in the length of a run of marks.
void order_marks(Codes& codes) {
  const auto combining_class = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run, codes.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == codes.end() ? end : end + 1;
  }
}

// Writes the decomposed `codes` out in the form, and clears them.
void flush(Codes& codes, bool compose, std::string& result) {
  order_marks(codes);
  if (compose) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  }
  for (const utf8proc_int32_t code : codes) append_character(result, code);
  codes.clear();
}

std::string run(const Normalizer::UnicodeForm& form, std::string_view text, size_t /*enough*/) {
  // This vowel never composes, but older versions of utf8proc swallow it after a Hangul syllable.
  constexpr char32_t kHangulVowelOYae = 0x11A7;
  std::string result;
  result.reserve(text.size());
  Codes pending;
  while (!text.empty()) {
    // ASCII is in every form already, but its last character may take a mark.
    const size_t ascii = std::ranges::find_if_not(text, is_ascii) - text.begin();
    const Character next = first_character(text);
    const bool unchanged = ascii > 1 || !next.valid;
    if (unchanged || next.code == kHangulVowelOYae) flush(pending, form.compose, result);
    const size_t length = ascii > 1 ? ascii - 1 : next.length;
    if (unchanged) {
      result += text.substr(0, length);
    } else {
      append_decomposed(next.code, form.compatibility, pending);
    }
    text.remove_prefix(length);
  }
  flush(pending, form.compose, result);
  return result;
}

std::string run(const Normalizer::Prepend& step, std::string_view text, size_t /*enough*/) {
  return text.empty() ? std::string() : step.prefix + std::string(text);
}

std::string run(const Normalizer::Replace& step, std::string_view text, size_t enough) {
  return step.pattern.replace(text, step.replacement, enough);
}

std::string name_of(const Normalizer::UnicodeForm& form) {
  return concat("NF", form.compatibility ? "K" : "", form.compose ? "C" : "D");
}
std::string name_of(const Normalizer::Prepend& step) { return "prepend " + step.prefix; }
std::string name_of(const Normalizer::Replace& step) {
  return concat("replace ", step.pattern.describe(), " by ", step.replacement);
}

}  // namespace

std::string Normalizer::apply(std::string_view text, bool continues) const {
  const size_t longest = kMostGrowth * text.size() + kRoomForPrefix;
  std::string result(text);
  for (const Step& step : steps) {
    if (continues && std::holds_alternative<Prepend>(step)) continue;
    result = std::visit([&](const auto& kind) { return run(kind, result, longest); }, step);
    require(result.size() <= longest, "the tokenizer's rules make a text more than ", kMostGrowth, " times as long");
  }
  return result;
}

std::vector<std::string> Normalizer::describe() const {
  std::vector<std::string> description;
  description.reserve(steps.size());
  for (const Step& step : steps)
    description.push_back(std::visit([](const auto& kind) { return name_of(kind); }, step));
  return description;
}

}  // namespace depthroute::text
