#include "ops/loss/loss.h"

#include <algorithm>
#include <optional>

#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/cuda/choice.h"
#include "ops/expect.h"
#include "ops/gemm/gemm.h"
#include "ops/linear/linear.h"
#include "ops/loss/loss_aten.h"
#include "ops/loss/loss_kernel.h"

namespace depthroute::ops {
namespace {

using cpu::Matrix;

struct Projection {
  at::Tensor log_probabilities;
  at::Tensor hidden_gradient;
  at::Tensor head_gradient;
};

void check_projection(const at::Tensor& hidden, const at::Tensor& head, const at::Tensor& targets) {
  expect_on(hidden.device(), "loss", "the head", head, {head.size(0), hidden.size(-1)}, head.scalar_type());
  expect_on(hidden.device(), "loss", "the targets", targets, hidden.sizes().slice(0, hidden.dim() - 1), at::kLong);
}

// Enough tokens that adding to the head's gradient stays bound by arithmetic, not by memory.
int64_t tokens_at_once(int64_t vocabulary) { return vocabulary > 65536 ? 256 : 512; }

// With a scale, the gradients of scale · -Σ log p are found on the way, while each chunk's logits are at hand.
Projection project(const at::Tensor& hidden, const Weight& weight, const at::Tensor& targets,
                   std::optional<double> scale) {
  const at::Tensor& head = weight.master();
  const int64_t vocabulary = head.size(0);
  const int64_t tokens = cpu::row_count(hidden);
  const at::Tensor wanted = targets.contiguous();
  const int64_t* target = wanted.const_data_ptr<int64_t>();
  const int64_t largest = *std::max_element(target, target + tokens);
  require(largest < vocabulary, "loss: the target ", largest, " is outside the vocabulary of ", vocabulary);

  const at::Tensor dense_hidden = hidden.contiguous();
  const Matrix rows = Matrix::of(dense_hidden);
  const int64_t chunk = std::min(tokens, tokens_at_once(vocabulary));
  // Padded, since rows a power of two apart would share cache sets.
  const int64_t stride = (vocabulary + 63) / 32 * 32;
  const cpu::RightFactor to_logits(Matrix::of(head).t(), rows.rows.type);
  const at::Tensor logits = cpu::empty({chunk, stride}, at::kFloat);
  Projection result = {cpu::empty(targets.sizes(), at::kFloat), {}, {}};
  std::optional<cpu::RightFactor> to_hidden;
  at::Tensor logit_gradients;
  if (scale) {
    to_hidden.emplace(Matrix::of(head), rows.rows.type);
    logit_gradients = cpu::empty({chunk, stride}, hidden.scalar_type());
    result.hidden_gradient = cpu::buffer_like(hidden);
    if (weight.requires_grad()) result.head_gradient = cpu::empty(head.sizes(), at::kFloat);
  }

  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t count = std::min(chunk, tokens - first);
    to_logits.multiply(rows.stored_rows(first, count), {cpu::rows_of(logits), count, vocabulary});
    cpu::launch(cpu::SoftmaxLoss{count, vocabulary, cpu::rows_of(logits), target + first,
                                 cpu::floats_of(result.log_probabilities) + first,
                                 static_cast<float>(scale.value_or(0)), cpu::rows_of(logit_gradients)});
    if (!to_hidden) continue;
    const Matrix gradients = {cpu::rows_of(logit_gradients), count, vocabulary};
    to_hidden->multiply(gradients, Matrix::of(result.hidden_gradient).stored_rows(first, count));
    if (!result.head_gradient.defined()) continue;
    cpu::weight_gradient(gradients, rows.stored_rows(first, count), Matrix::of(result.head_gradient), first > 0);
  }
  return result;
}

}  // namespace

at::Tensor log_probabilities_plain(const at::Tensor& hidden, const at::Tensor& head, const at::Tensor& targets) {
  const at::Tensor all = linear_plain(hidden, head, at::kFloat).log_softmax(-1);
  return all.gather(-1, targets.clamp_min(0).unsqueeze(-1)).squeeze(-1).masked_fill(targets.lt(0), 0);
}

at::Tensor log_probabilities(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets) {
  check_projection(hidden, head.master(), targets);
  if (cuda::prefers_aten(hidden)) return log_probabilities_aten(hidden, head, targets);
  if (!cpu::has_kernels_for(hidden) || !cpu::has_kernels_for(head.master())) {
    return log_probabilities_plain(hidden, head.master(), targets);
  }
  return project(hidden, head, targets, std::nullopt).log_probabilities;
}

at::Tensor cross_entropy(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets, double scale) {
  check_projection(hidden, head.master(), targets);
  if (cuda::prefers_aten(hidden)) return cross_entropy_aten(hidden, head, targets, scale);
  if (!cpu::has_kernels_for(hidden) || !cpu::has_kernels_for(head.master())) {
    return log_probabilities_plain(hidden, head.differentiable(), targets).sum().mul(-scale);
  }
  const Tensors inputs = with_parts(hidden, head);
  const Projection projection =
      project(hidden, head, targets, needs_gradient(inputs) ? std::optional(scale) : std::nullopt);
  at::Tensor loss = projection.log_probabilities.sum(at::kDouble).mul(-scale).to(at::kFloat);
  record("cross_entropy", inputs, {loss}, [projection, head](const Tensors& gradients) {
    const auto scaled = [factor = gradients[0].item<float>()](const at::Tensor& gradient) {
      return factor == 1 ? gradient : gradient.mul_(factor);
    };
    if (projection.head_gradient.defined()) head.add_gradient(scaled(projection.head_gradient));
    Tensors results(1 + head.parts().size());
    results[0] = scaled(projection.hidden_gradient);
    return results;
  });
  return loss;
}

}  // namespace depthroute::ops
