#include "ops/attention/attention.h"

#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/attention/attention_aten.h"
#include "ops/attention/attention_kernel.h"
#include "ops/autograd.h"
#include "ops/cpu/tensors.h"
#include "ops/cuda/choice.h"
#include "ops/expect.h"

namespace depthroute::ops {
namespace {

at::Tensor with_dense_heads(const at::Tensor& tensor) { return tensor.stride(3) == 1 ? tensor : tensor.contiguous(); }

cpu::HeadTensor heads_of(const at::Tensor& tensor) {
  return {tensor.data_ptr(), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
}

void check(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values, const AttentionMask& mask) {
  require(queries.dim() == 4 && keys.dim() == 4 && keys.size(1) >= queries.size(1) && keys.size(2) > 0 &&
              queries.size(2) % keys.size(2) == 0,
          "attention: the keys ", keys.sizes(), " do not fit the queries ", queries.sizes());
  for (const at::Tensor* tensor : {&keys, &values}) {
    expect_on(queries.device(), "attention", "keys or values", *tensor,
              {queries.size(0), keys.size(1), keys.size(2), queries.size(3)}, queries.scalar_type());
  }
  const at::Tensor& starts = mask.document_starts;
  expect_on(queries.device(), "attention", "the documents' starts", starts,
            {queries.size(0), starts.defined() ? starts.size(-1) : 0}, at::kLong);
  expect_on(queries.device(), "attention", "the offsets", mask.offsets, {queries.size(0)}, at::kLong);
  require(!mask.offsets.defined() || !needs_gradient({queries, keys, values}), "attention: offsets allow no gradients");
}

}  // namespace

at::Tensor attention_plain(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                           const AttentionMask& mask) {
  const int64_t length = queries.size(1);
  const int64_t span = keys.size(1);
  std::optional<at::Tensor> visible;
  if (mask.document_starts.defined() || mask.offsets.defined() || length != span) {
    visible = visible_keys(length, span, mask, queries.device());
  }
  return at::scaled_dot_product_attention(queries.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2),
                                          visible,
                                          /*dropout_p=*/0, /*is_causal=*/!visible, /*scale=*/{}, /*enable_gqa=*/true)
      .transpose(1, 2);
}

at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     const AttentionMask& mask) {
  const bool through_aten = cuda::prefers_aten(queries);
  if (!through_aten && !cpu::has_kernels_for(queries)) return attention_plain(queries, keys, values, mask);
  check(queries, keys, values, mask);
  if (through_aten) return attention_aten(queries, keys, values, mask);
  const Tensors inputs = {with_dense_heads(queries), with_dense_heads(keys), with_dense_heads(values)};
  const at::Tensor starts = cpu::dense(mask.document_starts);
  const at::Tensor offsets = cpu::dense(mask.offsets);
  at::Tensor output = cpu::buffer_like(queries);
  const at::Tensor logsumexp = cpu::empty({cpu::row_count(queries)}, at::kFloat);
  const cpu::Attention kernel = {.type = cpu::type_of(queries.scalar_type()),
                                 .rows = queries.size(0),
                                 .length = queries.size(1),
                                 .span = keys.size(1),
                                 .heads = queries.size(2),
                                 .kv_heads = keys.size(2),
                                 .width = queries.size(3),
                                 .document_starts = starts.defined() ? starts.const_data_ptr<int64_t>() : nullptr,
                                 .starts_per_row = starts.defined() ? starts.size(1) : 0,
                                 .offsets = offsets.defined() ? offsets.const_data_ptr<int64_t>() : nullptr,
                                 .queries = heads_of(inputs[0]),
                                 .keys = heads_of(inputs[1]),
                                 .values = heads_of(inputs[2]),
                                 .output = heads_of(output),
                                 .logsumexp = cpu::floats_of(logsumexp)};
  if (kernel.length == 1) {
    cpu::launch(cpu::DecodeAttention{kernel});
  } else {
    cpu::launch(kernel);
  }
  if (!at::GradMode::is_enabled()) return output;

  record("attention", {queries, keys, values}, {output},
         [kernel, inputs, kept_alive = Tensors{output.tensor_data(), logsumexp, starts}](const Tensors& gradients) {
           const at::Tensor gradient = with_dense_heads(gradients[0]);
           Tensors results;
           for (const at::Tensor& input : inputs) results.push_back(cpu::buffer_like(input));
           cpu::launch(cpu::AttentionBackward{kernel, heads_of(gradient), heads_of(results[0]), heads_of(results[1]),
                                              heads_of(results[2])});
           return results;
         });
  return output;
}

}  // namespace depthroute::ops
