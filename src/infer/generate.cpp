#include "infer/generate.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace depthroute {
namespace {

// Prompts are sorted within windows of this many batches, so that results still come out as the work goes on.
constexpr int64_t kBatchesPerWindow = 16;
// Keeps the cache of long prompts within bounds.
constexpr int64_t kMostPromptTokensInBatch = 32'768;
// Reading this much padding costs a few decode steps, and sharing a batch saves many.
constexpr int64_t kCheapPadding = 64;

int64_t length_of(const Prompt& prompt) { return std::ssize(prompt.tokens); }

// A batch's first prompt is its longest.
bool can_join(const std::vector<Prompt>& batch, const Prompt& prompt, int64_t most_rows) {
  const int64_t longest = length_of(batch.front());
  return std::ssize(batch) < most_rows && (std::ssize(batch) + 1) * longest <= kMostPromptTokensInBatch &&
         longest - length_of(prompt) <= std::max(kCheapPadding, longest / 4);
}

}  // namespace

void fill_if_empty(Row& prompt, const ModelConfig& config, const GenerationRules& rules) {
  if (!prompt.tokens.empty()) return;
  std::vector<int64_t> starts = rules.end_tokens;
  if (config.bos_token) starts.insert(starts.begin(), *config.bos_token);
  const auto start = std::ranges::find_if(starts, [&](int64_t token) { return token >= 0 && token < config.vocab; });
  require(start != starts.end(), prompt.origin, ": the prompt is empty, and the model has no token that starts a text");
  prompt.tokens.push_back(static_cast<Token>(*start));
}

int64_t most_positions(std::span<const Row> prompts, const GenerationRules& rules) {
  int64_t most = 0;
  for (const Row& prompt : prompts) {
    const int64_t length = std::ssize(prompt.tokens);
    most = std::max(most, length + rules.most_tokens(length) - 1);
  }
  return most;
}

std::vector<std::vector<Prompt>> plan_batches(std::span<const Row> prompts, int64_t batch) {
  std::vector<std::vector<Prompt>> batches;
  for (int64_t next = 0; next < std::ssize(prompts);) {
    std::vector<Prompt> window;
    for (; next < std::ssize(prompts) && std::ssize(window) < kBatchesPerWindow * batch; ++next) {
      window.push_back({prompts[next].tokens, next});
    }
    std::ranges::stable_sort(window, std::greater(), length_of);
    for (const Prompt& prompt : window) {
      if (&prompt == window.data() || !can_join(batches.back(), prompt, batch)) batches.emplace_back();
      batches.back().push_back(prompt);
    }
  }
  std::ranges::sort(batches, {},
                    [](const std::vector<Prompt>& rows) { return std::ranges::min(rows, {}, &Prompt::number).number; });
  return batches;
}

int64_t most_cached_tokens(std::span<const Row> prompts, const GenerationRules& rules) {
  int64_t most = 0;
  for (const std::vector<Prompt>& batch : plan_batches(prompts, rules.settings.batch)) {
    const int64_t length = length_of(batch.front());
    most = std::max(most, std::ssize(batch) * (length + rules.most_tokens(length) - 1));
  }
  return most;
}

void generate(const Model& model, const GenerationRules& rules, std::span<const Row> prompts,
              const std::function<void(const Continuation&)>& sink) {
  std::map<int64_t, Continuation> waiting;
  int64_t next = 0;
  for (const std::vector<Prompt>& batch : plan_batches(prompts, rules.settings.batch)) {
    Decoding decoding(model, rules, batch);
    while (!decoding.done()) decoding.step();
    for (size_t row = 0; row < batch.size(); ++row) waiting.emplace(batch[row].number, decoding.continuations()[row]);
    for (; waiting.contains(next); ++next) sink(waiting.extract(next).mapped());
  }
}

void stream_text(const Model& model, const GenerationRules& rules, const Row& prompt,
                 const std::function<void(std::string_view)>& sink) {
  const Prompt only = {prompt.tokens};
  Decoding decoding(model, rules, {&only, 1});
  for (size_t sent = 0;; decoding.step()) {
    const std::string_view text = decoding.continuations().front().text();
    if (text.size() > sent) sink(text.substr(sent));
    sent = text.size();
    if (decoding.done()) return;
  }
}

}  // namespace depthroute
