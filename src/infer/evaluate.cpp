#include "infer/evaluate.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <numbers>
#include <span>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "infer/limits.h"

namespace depthroute {
namespace {

class Totals {
 public:
  Totals(const Model& model, const TokenSequence& tokens, const std::optional<Tokenizer>& tokenizer)
      : model_(&model), tokens_(&tokens), tokenizer_(&tokenizer) {}

  // Predicts the `length` tokens after each of `starts`.
  void add_rows(std::span<const int64_t> starts, int64_t length) {
    const at::Tensor batch = at::empty({std::ssize(starts), length + 1}, at::kLong);
    std::span<int64_t> unread(batch.data_ptr<int64_t>(), batch.numel());
    for (const int64_t start : starts) {
      read_row(start, unread.first(length + 1));
      unread = unread.subspan(length + 1);
    }
    const at::Tensor rows = batch.to(model_->placement().device);
    const at::Tensor hidden = model_->hidden(rows.narrow(1, 0, length).contiguous());
    const at::Tensor scores = model_->log_probabilities(hidden, rows.narrow(1, 1, length).contiguous());
    nats_ -= scores.cpu().sum(at::kDouble).item<double>();
    predicted_ += scores.numel();
  }

  Evaluation result() const {
    Evaluation evaluation{predicted_, nats_ / static_cast<double>(predicted_), std::nullopt};
    if (bytes_ > 0) evaluation.bits_per_byte = nats_ / std::numbers::ln2 / static_cast<double>(bytes_);
    return evaluation;
  }

 private:
  void read_row(int64_t start, std::span<int64_t> row) {
    tokens_->read(start, row);
    // Only a bad row pays for the scan of the whole data, which names the file and the position.
    if (std::ranges::max(row) >= model_->config().vocab) tokens_->require_below(model_->config().vocab);
    if (!*tokenizer_) return;
    const Tokenizer& tokenizer = **tokenizer_;
    for (const int64_t target : row.subspan(1)) {
      const auto token = static_cast<Token>(target);
      if (!tokenizer.is_special(token)) bytes_ += std::ssize(tokenizer.bytes_of(token));
    }
  }

  const Model* model_;
  const TokenSequence* tokens_;
  const std::optional<Tokenizer>* tokenizer_;
  int64_t predicted_ = 0;
  int64_t bytes_ = 0;
  double nats_ = 0;
};

// Which of `available` rows is the index-th of `chosen` that lie evenly over them.
int64_t spread(int64_t index, int64_t chosen, int64_t available) {
  return static_cast<int64_t>(static_cast<__int128>(index) * available / chosen);
}

}  // namespace

Evaluation evaluate(const Model& model, const TokenSequence& tokens, const EvaluationSettings& settings,
                    const std::optional<Tokenizer>& tokenizer) {
  require(settings.length > 0, "rows must have a positive length, not ", settings.length);
  require(tokens.size() >= 2, tokens.name(), " holds too few tokens to evaluate: ", tokens.size());
  const int64_t targets = tokens.size() - 1;
  const bool sampled = settings.max_tokens > 0 && settings.max_tokens < targets;
  const int64_t length = std::min(settings.length, sampled ? settings.max_tokens : targets);
  const int64_t available = targets / length;
  const int64_t rows = sampled ? settings.max_tokens / length : available;
  const int64_t remainder = sampled ? 0 : targets % length;
  const int64_t batch = std::max<int64_t>(1, kTokensPerPass / length);

  const at::NoGradGuard no_gradients;
  Totals totals(model, tokens, tokenizer);
  std::optional<Progress> progress;
  if (settings.show_progress) progress.emplace("eval", rows * length + remainder);
  for (int64_t first = 0; first < rows; first += batch) {
    std::vector<int64_t> starts;
    for (int64_t row = first; row < std::min(rows, first + batch); ++row) {
      starts.push_back(spread(row, rows, available) * length);
    }
    totals.add_rows(starts, length);
    if (progress) progress->update(totals.result().tokens, concat("loss ", format_fixed(totals.result().loss, 4)));
  }
  if (remainder > 0) totals.add_rows(std::vector{rows * length}, remainder);
  return totals.result();
}

}  // namespace depthroute
