#include "infer/evaluate.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numbers>
#include <numeric>
#include <span>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "infer/held_out_rows.h"

namespace depthroute {
namespace {

class Totals {
 public:
  Totals(const Model& model, const TokenSequence& tokens, const std::optional<Tokenizer>& tokenizer, const Turns& turns)
      : model_(&model), tokens_(&tokens), tokenizer_(&tokenizer), turns_(&turns) {}

  // Predicts the `length` tokens after each of `starts`.
  void add_rows(std::span<const int64_t> starts, int64_t length) {
    const size_t first = row_nats_.size();
    row_nats_.resize(first + starts.size());
    if (passes_++ % turns_->count != turns_->own) return;
    const at::Tensor rows = read_token_rows(*tokens_, starts, length, model_->config().vocab);
    const std::vector<double> nats = nats_by_row(*model_, rows);
    std::ranges::copy(nats, row_nats_.begin() + static_cast<std::ptrdiff_t>(first));
    nats_ += std::accumulate(nats.begin(), nats.end(), 0.0);
    predicted_ += std::ssize(starts) * length;
    if (*tokenizer_) count_bytes(**tokenizer_, rows.contiguous());
  }

  void add_other_turns() {
    if (turns_->count == 1) return;
    std::array<double, 3> totals = {static_cast<double>(predicted_), static_cast<double>(bytes_), nats_};
    turns_->add_up(totals);
    turns_->add_up(row_nats_);
    predicted_ = static_cast<int64_t>(totals[0]);
    bytes_ = static_cast<int64_t>(totals[1]);
    nats_ = totals[2];
  }

  Loss result() const {
    Loss loss{predicted_, nats_ / static_cast<double>(predicted_), std::nullopt};
    if (bytes_ > 0) loss.bits_per_byte = nats_ / std::numbers::ln2 / static_cast<double>(bytes_);
    return loss;
  }

  // Of the first `count` rows, which have `length` tokens each.
  std::vector<double> row_losses(int64_t count, int64_t length) const {
    constexpr int64_t kMostKept = 4096;
    std::vector<double> losses(std::min(count, kMostKept));
    for (int64_t index = 0; index < std::ssize(losses); ++index) {
      const auto begin = row_nats_.begin() + (index * count / std::ssize(losses));
      const auto end = row_nats_.begin() + ((index + 1) * count / std::ssize(losses));
      losses[index] = std::accumulate(begin, end, 0.0) / static_cast<double>((end - begin) * length);
    }
    return losses;
  }

 private:
  // A row's first token is not predicted.
  void count_bytes(const Tokenizer& tokenizer, const at::Tensor& rows) {
    const std::span tokens(rows.data_ptr<int64_t>(), rows.numel());
    const auto length = static_cast<size_t>(rows.size(1));
    for (size_t at = 0; at < tokens.size(); ++at) {
      if (at % length == 0) continue;
      bytes_ += tokenizer.text_bytes(static_cast<Token>(tokens[at - 1]), static_cast<Token>(tokens[at]));
    }
  }

  const Model* model_;
  const TokenSequence* tokens_;
  const std::optional<Tokenizer>* tokenizer_;
  const Turns* turns_;
  int64_t passes_ = 0;
  int64_t predicted_ = 0;
  int64_t bytes_ = 0;
  double nats_ = 0;
  std::vector<double> row_nats_;  // 0 for those of other turns
};

// The rows of one sequence that are evaluated.
struct Rows : RowSample {
  Rows(const TokenSequence& tokens, int64_t longest, int64_t max_tokens) {
    require(tokens.size() >= 2, tokens.name(), " holds too few tokens to evaluate: ", tokens.size());
    const int64_t targets = tokens.size() - 1;
    const bool sampled = max_tokens > 0 && max_tokens < targets;
    length = std::min(longest, sampled ? max_tokens : targets);
    available = targets / length;
    count = sampled ? max_tokens / length : available;
    remainder = sampled ? 0 : targets % length;
  }

  int64_t tokens() const { return (count * length) + remainder; }

  int64_t remainder;  // the length of a last, shorter row
};

// The smallest domain chooses first, so that what it cannot use goes to the larger ones.
std::vector<Rows> share_limit(std::span<const Domain> domains, const EvaluationSettings& settings) {
  std::vector<Rows> rows;
  for (const Domain& domain : domains) rows.emplace_back(domain.tokens, settings.length, 0);
  if (settings.max_tokens <= 0) return rows;
  std::vector<size_t> order(domains.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [domains](size_t index) { return domains[index].tokens.size(); });
  int64_t unused = settings.max_tokens;
  int64_t waiting = std::ssize(domains);
  for (const size_t index : order) {
    rows[index] = Rows(domains[index].tokens, settings.length, std::max<int64_t>(1, unused / waiting--));
    unused -= rows[index].tokens();
  }
  return rows;
}

Loss evaluate_rows(Totals& totals, const Rows& rows, const std::function<void(const Loss&)>& report) {
  for (const std::vector<int64_t>& starts : rows.batches()) {
    totals.add_rows(starts, rows.length);
    report(totals.result());
  }
  if (rows.remainder > 0) totals.add_rows(std::vector{rows.count * rows.length}, rows.remainder);
  totals.add_other_turns();
  return totals.result();
}

// Estimates what all tokens would give, from what may be a sample of each domain.
Loss weigh_by_size(std::span<const Domain> domains, const std::vector<DomainLoss>& losses) {
  Loss whole;
  double targets = 0;
  double nats = 0;
  double bytes = 0;
  for (size_t index = 0; index < domains.size(); ++index) {
    const auto size = static_cast<double>(domains[index].tokens.size() - 1);
    const Loss& part = losses[index];
    whole.tokens += part.tokens;
    targets += size;
    nats += size * part.loss;
    if (part.bits_per_byte > 0) bytes += size * part.loss / std::numbers::ln2 / *part.bits_per_byte;
  }
  whole.loss = nats / targets;
  if (bytes > 0) whole.bits_per_byte = nats / std::numbers::ln2 / bytes;
  return whole;
}

}  // namespace

Loss Evaluation::domain_mean() const {
  const auto count = static_cast<double>(domains.size());
  Loss mean{tokens, 0, 0.0};
  for (const Loss& domain : domains) {
    mean.loss += domain.loss / count;
    if (!domain.bits_per_byte) mean.bits_per_byte.reset();
    if (mean.bits_per_byte) *mean.bits_per_byte += *domain.bits_per_byte / count;
  }
  return mean;
}

Evaluation evaluate(const Model& model, const TokenSequence& tokens, const EvaluationSettings& settings,
                    const std::optional<Tokenizer>& tokenizer) {
  require(settings.length > 0, "rows must have a positive length, not ", settings.length);
  const Domain everything{"", tokens};
  const std::span<const Domain> domains = tokens.domains().empty() ? std::span(&everything, 1) : tokens.domains();
  const std::vector<Rows> rows = share_limit(domains, settings);
  int64_t total = 0;
  for (const Rows& some : rows) total += some.tokens();

  const at::NoGradGuard no_gradients;
  std::optional<Progress> progress;
  if (settings.show_progress) progress.emplace("eval", total);
  std::vector<DomainLoss> losses;
  std::vector<RowLosses> parts;
  const auto targets = static_cast<double>(tokens.size() - std::ssize(domains));
  int64_t done = 0;
  for (size_t index = 0; index < domains.size(); ++index) {
    const Domain& domain = domains[index];
    const auto report = [&](const Loss& so_far) {
      if (!progress) return;
      progress->update(done + so_far.tokens, trim(concat(domain.name, " loss ", format_fixed(so_far.loss, 4))));
    };
    Totals totals(model, domain.tokens, tokenizer, settings.turns);
    losses.push_back({evaluate_rows(totals, rows[index], report), domain.name});
    parts.push_back({domain.name, static_cast<double>(domain.tokens.size() - 1) / targets, 1,
                     totals.row_losses(rows[index].count, rows[index].length)});
    done += losses.back().tokens;
  }
  if (tokens.domains().empty()) return {static_cast<const Loss&>(losses.front()), {}, parts};
  return {weigh_by_size(domains, losses), losses, parts};
}

}  // namespace depthroute
