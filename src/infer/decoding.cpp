#include "infer/decoding.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include <utility>
#include "base/error.h"
#include "infer/limits.h"
#include "model/plugin/pathways.h"

namespace depthroute {
namespace {

// A generous --max-tokens costs no memory until it is used: the cache grows past this, counted over all rows.
constexpr int64_t kMostReservedTokens = 4096;

}  // namespace

Decoding::Decoding(const Model& model, const GenerationRules& rules, std::span<const Prompt> prompts)
    : model_(&model),
      penalty_(static_cast<float>(rules.settings.repetition_penalty)),
      uses_cache_(!plugin_reads_earlier_tokens(model.config(), model.placement().device)) {
  int64_t length = 0;
  int64_t steps = 0;
  for (const Prompt& prompt : prompts) {
    require(!prompt.tokens.empty(), "cannot continue an empty prompt");
    const Continuation& continuation = continuations_.emplace_back(rules, std::ssize(prompt.tokens), prompt.number);
    if (continuation.finish_reason()) continue;
    rows_.push_back({.prompt = continuations_.size() - 1, .cached = std::ssize(prompt.tokens)});
    if (penalty_ != 1) rows_.back().seen.insert(prompt.tokens.begin(), prompt.tokens.end());
    if (!uses_cache_) rows_.back().text.assign(prompt.tokens.begin(), prompt.tokens.end());
    length = std::max<int64_t>(length, std::ssize(prompt.tokens));
    steps = std::max(steps, continuation.most_tokens() - 1);
  }
  if (done()) return;

  const int64_t count = std::ssize(rows_);
  cache_ = KvCache(length + std::min(steps, kMostReservedTokens / count));
  const at::NoGradGuard no_gradients;
  const auto chunk = std::clamp<int64_t>(kTokensPerPass / count, 1, rules.settings.prefill_chunk);
  choose_tokens(uses_cache_ ? prefill(prompts, length, chunk) : reread());
}

// A shorter prompt is padded at its end. No token looks forward, and those that follow overwrite the padding.
at::Tensor Decoding::prefill(std::span<const Prompt> prompts, int64_t length, int64_t chunk) {
  const int64_t count = std::ssize(rows_);
  const at::Tensor tokens = at::zeros({count, length}, at::kLong);
  for (int64_t row = 0; row < count; ++row) {
    std::ranges::copy(prompts[rows_[row].prompt].tokens, tokens.data_ptr<int64_t>() + row * length);
  }
  std::vector<at::Tensor> last(count);
  for (int64_t first = 0; first < length; first += chunk) {
    const at::Tensor hidden = feed(tokens.slice(1, first, first + chunk), std::vector(count, first));
    for (int64_t row = 0; row < count; ++row) {
      const int64_t place = rows_[row].cached - 1 - first;
      if (0 <= place && place < chunk) last[row] = hidden[row][place].clone();
    }
  }
  return at::stack(last);
}

void Decoding::step() {
  const at::NoGradGuard no_gradients;
  const at::Tensor tokens = at::empty({std::ssize(rows_), 1}, at::kLong);
  std::vector<int64_t> cached;
  for (LiveRow& row : rows_) {
    tokens.data_ptr<int64_t>()[cached.size()] = continuations_[row.prompt].tokens().back();
    cached.push_back(row.cached++);
    if (!uses_cache_) row.text.push_back(continuations_[row.prompt].tokens().back());
  }
  choose_tokens(uses_cache_ ? feed(tokens, cached) : reread());
}

at::Tensor Decoding::reread() const {
  std::vector<at::Tensor> last;
  last.reserve(rows_.size());
  for (const LiveRow& row : rows_) {
    const at::Tensor tokens = at::empty({1, std::ssize(row.text)}, at::kLong);
    std::ranges::copy(row.text, tokens.data_ptr<int64_t>());
    last.push_back(model_->hidden(tokens.to(model_->placement().device))[0][-1].clone());
  }
  return at::stack(last);
}

at::Tensor Decoding::feed(const at::Tensor& tokens, std::span<const int64_t> cached) {
  return model_->hidden({tokens.to(model_->placement().device), cached}, {.cache = &cache_});
}

void Decoding::choose_tokens(const at::Tensor& hidden) {
  const at::Tensor logits = model_->logits(hidden).cpu().contiguous();
  const int64_t vocabulary = logits.size(-1);
  // Backwards, so that the row that fills a gap has had its turn.
  for (int64_t row = std::ssize(rows_) - 1; row >= 0; --row) {
    Continuation& continuation = continuations_[rows_[row].prompt];
    const std::span own(logits.data_ptr<float>() + row * vocabulary, static_cast<size_t>(vocabulary));
    for (const Token token : rows_[row].seen) own[token] *= own[token] < 0 ? penalty_ : 1 / penalty_;
    continuation.extend(own);
    if (!continuation.finish_reason()) {
      if (penalty_ != 1) rows_[row].seen.insert(continuation.tokens().back());
      continue;
    }
    cache_.remove_row(row);
    std::swap(rows_[row], rows_.back());
    rows_.pop_back();
  }
}

}  // namespace depthroute
