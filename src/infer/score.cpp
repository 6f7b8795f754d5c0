#include "infer/score.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "infer/limits.h"

namespace depthroute {
namespace {

// Rows are sorted by length within windows of about this many tokens, so that batches hold little padding and results
// still come out as the work goes on.
constexpr int64_t kTokensPerWindow = 32 * kTokensPerPass;

struct Job {
  const Row* row;
  std::vector<float> scores = {};

  int64_t targets() const { return std::ssize(row->tokens) - 1; }
};

// The longest row comes first. Padding follows a row's tokens, where causal attention never sees it.
void score_batch(const Model& model, std::span<Job* const> batch) {
  const int64_t length = batch.front()->targets();
  const at::Tensor inputs = at::zeros({std::ssize(batch), length}, at::kLong);
  const at::Tensor targets = at::full({std::ssize(batch), length}, -1, at::kLong);
  for (int64_t index = 0; index < std::ssize(batch); ++index) {
    const std::vector<Token>& tokens = batch[index]->row->tokens;
    std::copy(tokens.begin(), tokens.end() - 1, inputs.data_ptr<int64_t>() + index * length);
    std::copy(tokens.begin() + 1, tokens.end(), targets.data_ptr<int64_t>() + index * length);
  }

  const at::Device device = model.placement().device;
  const at::Tensor scores =
      model.log_probabilities(model.hidden(inputs.to(device)), targets.to(device)).cpu().contiguous();
  for (int64_t index = 0; index < std::ssize(batch); ++index) {
    Job& job = *batch[index];
    const float* first = scores.const_data_ptr<float>() + index * length;
    job.scores.assign(first, first + job.targets());
    require(std::ranges::all_of(job.scores, [](float score) { return std::isfinite(score); }), job.row->origin, ": ",
            kNotFinite);
  }
}

void score_window(const Model& model, std::vector<Job>& window) {
  std::vector<Job*> order;
  for (Job& job : window) {
    if (job.targets() > 0) order.push_back(&job);
  }
  std::ranges::stable_sort(order, std::greater{}, &Job::targets);
  for (std::span<Job* const> rest = order; !rest.empty();) {
    const auto count = std::clamp<size_t>(kTokensPerPass / rest.front()->targets(), 1, rest.size());
    score_batch(model, rest.first(count));
    rest = rest.subspan(count);
  }
}

}  // namespace

void score(const Model& model, std::span<const Row> rows, const ScoreSink& sink) {
  const at::NoGradGuard no_gradients;
  for (auto next = rows.begin(); next != rows.end();) {
    std::vector<Job> window;
    for (int64_t tokens = 0; next != rows.end() && tokens < kTokensPerWindow; ++next) {
      window.push_back({&*next});
      tokens += std::ssize(next->tokens);
    }
    score_window(model, window);
    for (const Job& job : window) sink(*job.row, job.scores);
  }
}

}  // namespace depthroute
