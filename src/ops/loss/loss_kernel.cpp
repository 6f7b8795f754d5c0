#include "ops/loss/loss_kernel.h"

#include "ops/cpu/row_tasks.h"

namespace depthroute::ops::cpu {
inline namespace DEPTHROUTE_ISA {
namespace {

template <typename T>
void loss_row(const SoftmaxLoss& op, int64_t token) {
  float* logits = row<float>(op.logits, token);
  T* gradient = row<T>(op.gradient, token);
  const int64_t target = op.targets[token];
  if (target < 0) {
    op.log_probabilities[token] = 0;
    if (gradient != nullptr) std::memset(gradient, 0, op.vocabulary * sizeof(T));
    return;
  }
  Vec largest = broadcast(-kInfinity);
  for_vectors(op.vocabulary, [&](int64_t i, int64_t count) {
    const Vec values = load(logits + i, count);
    largest = maximum(largest, count < kLanes ? keep_lanes(values, 0, count, -kInfinity) : values);
  });
  const float peak = max_lanes(largest);
  const float target_logit = logits[target] - peak;
  Vec totals{};
  for_vectors(op.vocabulary, [&](int64_t i, int64_t count) {
    const Vec exps = exponential(load(logits + i, count) - peak);
    store(logits + i, exps, count);
    totals += count < kLanes ? keep_lanes(exps, 0, count, 0) : exps;
  });
  const float total = sum_lanes(totals);
  op.log_probabilities[token] = target_logit - __builtin_logf(total);
  if (gradient == nullptr) return;
  logits[target] -= total;
  for_vectors(op.vocabulary, [=, scale = op.scale / total](int64_t i, int64_t count) {
    store(gradient + i, load(logits + i, count) * scale, count);
  });
}

}  // namespace
}  // namespace DEPTHROUTE_ISA

template <>
void SoftmaxLoss::run<kIsa>() const {
  with_type(gradient.type, [&]<typename T>() {
    RowTasks(tokens, vocabulary).run([&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) loss_row<T>(*this, token);
    });
  });
}

}  // namespace depthroute::ops::cpu
