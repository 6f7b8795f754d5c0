#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <optional>

#include "base/error.h"
#include "text/characters.h"
#include "text/pattern_syntax.h"

namespace depthroute::text {
namespace {

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

struct Match {
  size_t begin;
  size_t end;
};

// One thread's working memory for PCRE2.
class Matcher {
 public:
  Matcher() {
    if (!data_ || !context_) throw std::bad_alloc();
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
  }

  // `text` is valid UTF-8.
  std::optional<Match> find(const pcre2_code* code, bool machine_code, std::string_view text, size_t from) {
    // Backtracking may grow with the text, but a pattern that explodes is stopped.
    const uint64_t steps = std::min<uint64_t>(10'000'000 + 16 * text.size(), UINT32_MAX);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(steps));
    const auto match = machine_code ? pcre2_jit_match : pcre2_match;
    const int status = match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, PCRE2_NO_UTF_CHECK,
                             data_.get(), context_.get());
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) fail("the tokenizer's pattern cannot split this text: ", pcre2_message(status));
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return Match{.begin = offsets[0], .end = offsets[1]};
  }

 private:
  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack_{pcre2_jit_stack_create(32 << 10, 64 << 20, nullptr), pcre2_jit_stack_free};
};

template <typename Found>
void find_literals(std::string_view literal, std::string_view text, const Found& found) {
  if (literal.empty()) return;
  for (size_t at = text.find(literal); at != text.npos; at = text.find(literal, at + literal.size())) {
    found(text.substr(at, literal.size()));
  }
}

template <typename Found>
void find_in_valid_text(const pcre2_code* code, bool machine_code, std::string_view text, const Found& found) {
  thread_local Matcher matcher;
  for (size_t from = 0; from < text.size();) {
    const std::optional<Match> match = matcher.find(code, machine_code, text, from);
    if (!match || match->begin >= text.size()) return;
    found(text.substr(match->begin, match->end - match->begin));
    from = match->end > match->begin ? match->end : match->begin + first_character(text.substr(match->begin)).length;
  }
}

template <typename Found>
void find_regex(const pcre2_code* code, bool machine_code, std::string_view text, const Found& found) {
  while (!text.empty()) {
    const size_t valid = valid_prefix_length(text);
    find_in_valid_text(code, machine_code, text.substr(0, valid), found);
    text.remove_prefix(std::min(valid + 1, text.size()));
  }
}

}  // namespace

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.source_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string expression) {
  const std::string translated = translate_to_pcre2(expression);
  int status = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &status, &offset, nullptr);
  if (code == nullptr) fail(pcre2_message(status));
  Pattern pattern;
  pattern.code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  pattern.source_ = std::move(expression);
  pattern.compiled_to_machine_code_ = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
  return pattern;
}

void Pattern::segment(std::string_view text, const SegmentSink& sink) const {
  size_t done = 0;
  const auto found = [&](std::string_view match) {
    const size_t begin = match.data() - text.data();
    if (begin > done) sink(text.substr(done, begin - done), false);
    sink(match, true);
    done = begin + match.size();
  };
  if (code_) {
    find_regex(code_.get(), compiled_to_machine_code_, text, found);
  } else {
    find_literals(source_, text, found);
  }
  if (done < text.size()) sink(text.substr(done), false);
}

std::string Pattern::replace(std::string_view text, std::string_view replacement, size_t enough) const {
  std::string result;
  result.reserve(text.size());
  segment(text, [&](std::string_view part, bool matched) {
    if (result.size() <= enough) result += matched ? replacement : part;
  });
  return result;
}

}  // namespace depthroute::text
