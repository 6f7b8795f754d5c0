#include "ops/loss/loss_aten.h"

#include "ops/autograd.h"
#include "ops/cuda/call.h"
#include "ops/cuda/choice.h"
#include "ops/gemm/gemm_aten.h"
#include "ops/loss/loss_cuda.h"

namespace depthroute::ops {
namespace {

// The logits' gradients are found times this, and not times the loss's scale, which is applied later in float32. In
// float16, a large vocabulary's small probabilities would otherwise vanish.
constexpr float kLogitGain = 4096;

// Gives the targets' log-probabilities, and with a gain writes the gradient over the logits [tokens, padded
// vocabulary].
at::Tensor softmax_loss(const at::Tensor& logits, int64_t vocabulary, const at::Tensor& targets, float gain) {
  if (cuda::has_kernels_for(logits)) {
    at::Tensor result = cuda::empty_beside(logits, targets.sizes(), at::kFloat);
    cuda::Call call("softmax and loss", logits);
    call.read(logits);
    if (gain != 0) {
      // A row is too long to stay in the cache for the second pass.
      call.read(logits);
      call.write(logits);
    }
    call.launch(
        cuda::SoftmaxLoss{logits.data_ptr(), vocabulary, call.scalars<int64_t>(targets), call.scalars(result), gain});
    return result;
  }
  const at::Tensor words = logits.narrow(1, 0, vocabulary);
  const at::Tensor places = targets.clamp_min(0).unsqueeze(1);
  const at::Tensor counts = targets.ge(0).unsqueeze(1).to(at::kFloat);
  const at::Tensor all = words.log_softmax(1, at::kFloat);
  at::Tensor result = all.gather(1, places).masked_fill_(targets.lt(0).unsqueeze(1), 0).squeeze(1);
  if (gain != 0) words.copy_(all.exp_().scatter_add_(1, places, counts.neg()).mul_(counts.mul(gain)));
  return result;
}

// The gradients are float32, and those of kLogitGain · -Σ log p.
struct ChunkedProjection {
  at::Tensor log_probabilities;
  at::Tensor hidden_gradient;
  at::Tensor head_gradient;  // with the rows that align it
};

ChunkedProjection project_in_chunks(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets,
                                    bool with_gradients) {
  constexpr const char* kName = "matmuls";
  const at::Tensor rows = matrix_of(hidden);
  const at::Tensor wanted = targets.reshape({-1});
  const int64_t vocabulary = head.master().size(0);
  const at::Tensor matrix = with_aligned_height(head.rounded(rows.scalar_type()));
  // Each chunk costs two passes over the head's gradient. The kernel needs no float32 copies, so it can take more.
  const int64_t chunk = with_gradients && !rows.is_cpu() && cuda::has_kernels_for(rows) ? 4096 : 1024;

  ChunkedProjection result = {cuda::empty_beside(rows, wanted.sizes(), at::kFloat), {}, {}};
  if (with_gradients) result.hidden_gradient = cuda::empty_beside(rows, rows.sizes(), at::kFloat);
  if (with_gradients && head.requires_grad())
    result.head_gradient = cuda::empty_beside(rows, matrix.sizes(), at::kFloat);
  for (int64_t first = 0; first < rows.size(0); first += chunk) {
    const auto part = [&](const at::Tensor& tensor) { return tensor.slice(0, first, first + chunk); };
    const at::Tensor logits =
        matmul_aten(kName, part(rows), matrix.t(), with_gradients ? rows.scalar_type() : at::kFloat);
    part(result.log_probabilities)
        .copy_(softmax_loss(logits, vocabulary, part(wanted), with_gradients ? kLogitGain : 0));
    if (!with_gradients) continue;
    matmul_aten_into(kName, part(result.hidden_gradient), logits, matrix, /*accumulate=*/false);
    if (!head.requires_grad()) continue;
    matmul_aten_into(kName, result.head_gradient, logits.t(), part(rows), /*accumulate=*/first > 0);
  }
  return result;
}

}  // namespace

at::Tensor log_probabilities_aten(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets) {
  return project_in_chunks(hidden, head, targets, false).log_probabilities.view(targets.sizes());
}

at::Tensor cross_entropy_aten(const at::Tensor& hidden, const Weight& head, const at::Tensor& targets, double scale) {
  const Tensors inputs = with_parts(hidden, head);
  const ChunkedProjection projection = project_in_chunks(hidden, head, targets, needs_gradient(inputs));
  at::Tensor loss = projection.log_probabilities.sum().mul(-scale);
  // Autograd rounds the gradient to its input's type.
  record("cross_entropy", inputs, {loss},
         [projection, head, scale, shape = hidden.sizes().vec()](const Tensors& gradients) {
           const at::Tensor factor = gradients[0].mul(scale / kLogitGain);
           if (projection.head_gradient.defined()) head.add_gradient(projection.head_gradient.mul_(factor));
           Tensors results(1 + head.parts().size());
           results[0] = projection.hidden_gradient.mul_(factor).view(shape);
           return results;
         });
  return loss;
}

}  // namespace depthroute::ops
