#include "ops/linear/linear.h"
#include "ops/loss/loss.h"

namespace depthroute::ops {

at::Tensor log_probabilities_plain(const at::Tensor& hidden, const at::Tensor& head, const at::Tensor& targets) {
  const at::Tensor all = linear_plain(hidden, head, at::kFloat).log_softmax(-1);
  return all.gather(-1, targets.clamp_min(0).unsqueeze(-1)).squeeze(-1).masked_fill(targets.lt(0), 0);
}

at::Tensor cross_entropy_plain(const at::Tensor& hidden, const at::Tensor& head, const at::Tensor& targets,
                               double scale) {
  return log_probabilities_plain(hidden, head, targets).sum().mul(-scale);
}

}  // namespace depthroute::ops
