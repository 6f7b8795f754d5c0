#include "infer/generate.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace depthroute {
namespace {

// A generous --max-tokens costs no memory until it is used: the cache grows past this.
constexpr int64_t kMostReservedTokens = 4096;

std::vector<int64_t> end_tokens(const ModelConfig& config, const std::optional<Tokenizer>& tokenizer) {
  if (config.eos_tokens.empty() && tokenizer && tokenizer->end_of_text()) return {*tokenizer->end_of_text()};
  return config.eos_tokens;
}

}  // namespace

void fill_if_empty(Row& prompt, const ModelConfig& config, const std::optional<Tokenizer>& tokenizer) {
  if (!prompt.tokens.empty()) return;
  std::vector<int64_t> starts = end_tokens(config, tokenizer);
  if (config.bos_token) starts.insert(starts.begin(), *config.bos_token);
  const auto start = std::ranges::find_if(starts, [&](int64_t token) { return token >= 0 && token < config.vocab; });
  require(start != starts.end(), prompt.origin, ": the prompt is empty, and the model has no token that starts a text");
  prompt.tokens.push_back(static_cast<Token>(*start));
}

Generator::Generator(const Model& model, const std::optional<Tokenizer>& tokenizer, const GenerationSettings& settings)
    : model_(&model), settings_(settings), end_tokens_(end_tokens(model.config(), tokenizer)) {
  if (!tokenizer) return;
  for (Token token = 0; token < model.config().vocab; ++token) {
    if (tokenizer->bytes_of(token).empty()) excluded_.push_back(token);
  }
}

std::vector<float> Generator::feed(std::span<const Token> tokens, KvCache& cache) const {
  at::Tensor hidden;
  while (!tokens.empty()) {
    const int64_t count = std::min<int64_t>(std::ssize(tokens), settings_.prefill_chunk);
    const at::Tensor chunk = at::empty({1, count}, at::kLong);
    std::ranges::copy(tokens.first(count), chunk.data_ptr<int64_t>());
    hidden = model_->hidden(chunk.to(model_->placement().device), {.cache = &cache});
    tokens = tokens.subspan(count);
  }
  const at::Tensor logits = model_->logits(hidden.select(1, -1)).cpu().contiguous();
  return {logits.const_data_ptr<float>(), logits.const_data_ptr<float>() + logits.numel()};
}

std::vector<Token> Generator::run(std::span<const Token> prompt, int64_t row,
                                  const std::function<void(Token)>& on_token) const {
  require(!prompt.empty(), "cannot continue an empty prompt");
  const at::NoGradGuard no_gradients;
  KvCache cache(std::ssize(prompt) + std::min(settings_.max_tokens, kMostReservedTokens));
  Random random(scramble(static_cast<uint64_t>(settings_.seed)) + static_cast<uint64_t>(row));
  std::vector<Token> generated;
  while (std::ssize(generated) < settings_.max_tokens) {
    std::vector<float> logits = feed(generated.empty() ? prompt : std::span<const Token>(generated).last(1), cache);
    for (const Token token : excluded_) logits[token] = -std::numeric_limits<float>::infinity();
    const Token token = sample(logits, settings_.sampling, random);
    if (std::ranges::count(end_tokens_, token) > 0) break;
    generated.push_back(token);
    if (on_token) on_token(token);
  }
  return generated;
}

}  // namespace depthroute
