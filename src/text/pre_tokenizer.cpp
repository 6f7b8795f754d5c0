#include "text/pre_tokenizer.h"

#include <array>
#include <span>

#include "base/error.h"
#include "text/byte_alphabet.h"

namespace depthroute::text {
namespace {

using Behavior = PreTokenizer::Behavior;

bool cuts_between(Behavior behavior, bool left_matched, bool right_matched) {
  switch (behavior) {
    case Behavior::kContiguous:
      return left_matched != right_matched;
    case Behavior::kMergedWithPrevious:
      return left_matched || !right_matched;
    case Behavior::kMergedWithNext:
      return !left_matched || right_matched;
    default:
      return true;
  }
}

template <typename Next>
void run(const PreTokenizer::Split& step, std::string_view text, bool at_start, const Next& next) {
  std::string_view piece = text.substr(0, 0);
  bool left_matched = false;
  const auto emit = [&] { next(piece, at_start && piece.data() == text.data()); };
  step.pattern.segment(text, [&](std::string_view segment, bool matched) {
    matched = matched != step.invert;
    if (cuts_between(step.behavior, left_matched, matched)) {
      emit();
      piece = segment.substr(0, 0);
    }
    if (!matched || step.behavior != Behavior::kRemoved) piece = {piece.data(), piece.size() + segment.size()};
    left_matched = matched;
  });
  emit();
}

template <typename Next>
void run(const PreTokenizer::SplitSpelled& step, std::string_view text, bool at_start, const Next& next) {
  run(step.split, spell_bytes(text), at_start,
      [&next](std::string_view piece, bool first) { next(bytes_spelled(piece).value(), first); });
}

template <typename Next>
void run(const PreTokenizer::Replace& step, std::string_view text, bool at_start, const Next& next) {
  next(step.pattern.replace(text, step.replacement), at_start);
}

template <typename Next>
void run(const PreTokenizer::EnsurePrefix& step, std::string_view text, bool at_start, const Next& next) {
  if (text.starts_with(step.prefix) || (step.only_at_start && !at_start)) {
    next(text, at_start);
  } else {
    next(step.prefix + std::string(text), at_start);
  }
}

void run_steps(std::span<const PreTokenizer::Step> steps, std::string_view text, bool at_start,
               const PreTokenizer::WordSink& sink) {
  if (text.empty()) return;
  if (steps.empty()) return sink(text);
  const auto next = [&](std::string_view piece, bool first) { run_steps(steps.subspan(1), piece, first, sink); };
  std::visit([&](const auto& step) { run(step, text, at_start, next); }, steps.front());
}

std::string name_of(const PreTokenizer::Split& step) {
  constexpr std::array kBehaviors{"isolated", "removed", "contiguous", "merged with previous", "merged with next"};
  // Isolating the matches isolates the gaps too.
  const bool inverts = step.invert && step.behavior != Behavior::kIsolated;
  return concat("split ", inverts ? "outside " : "at ", step.pattern.describe(), " (",
                kBehaviors[static_cast<size_t>(step.behavior)], ")");
}
std::string name_of(const PreTokenizer::SplitSpelled& step) { return "after ByteLevel, " + name_of(step.split); }
std::string name_of(const PreTokenizer::Replace& step) {
  return concat("replace ", step.pattern.describe(), " by ", step.replacement);
}
std::string name_of(const PreTokenizer::EnsurePrefix& step) {
  return concat(step.only_at_start ? "first prefix " : "prefix ", step.prefix);
}

}  // namespace

void PreTokenizer::split(std::string_view text, bool at_start, const WordSink& sink) const {
  run_steps(steps, text, at_start, sink);
}

std::vector<std::string> PreTokenizer::describe() const {
  std::vector<std::string> description;
  description.reserve(steps.size());
  for (const Step& step : steps)
    description.push_back(std::visit([](const auto& kind) { return name_of(kind); }, step));
  return description;
}

PreTokenizer::Split byte_level_split() {
  return {Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)")};
}

}  // namespace depthroute::text
