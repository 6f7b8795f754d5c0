// How attention calls ATen on a GPU, as far as a CPU can show it.

#include "ops/attention/attention_aten.h"

#include <ATen/ops/tensor.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include "twins.h"

namespace depthroute::testing {
namespace {

// Flash attention's variable-length form, from its documentation. What no sequence covers stays NaN.
void flash_on_the_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::vector<c10::IValue> arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const auto argument = [&](const char* name) { return arguments.at(op.schema().argumentIndexWithName(name).value()); };
  const at::Tensor query_starts = argument("cum_seq_q").toTensor();
  const at::Tensor key_starts = argument("cum_seq_k").toTensor();
  const c10::IValue used = argument("seqused_k");
  const at::Tensor output = argument("query").toTensor().clone().fill_(NAN);
  EXPECT_TRUE(argument("is_causal").toBool());
  EXPECT_EQ(query_starts.numel(), key_starts.numel());
  for (int64_t index = 0; index + 1 < query_starts.numel(); ++index) {
    const int first_query = query_starts.data_ptr<int>()[index];
    const int queries = query_starts.data_ptr<int>()[index + 1] - first_query;
    const int first_key = key_starts.data_ptr<int>()[index];
    const int keys =
        used.isNone() ? key_starts.data_ptr<int>()[index + 1] - first_key : used.toTensor().data_ptr<int>()[index];
    EXPECT_TRUE(argument("max_q").toInt() == 1 ? queries == 1 : queries <= argument("max_q").toInt());
    EXPECT_LE(keys, argument("max_k").toInt());
    if (queries == 0) continue;
    const auto sequence = [&](const char* name, int first, int count) {
      return argument(name).toTensor().narrow(0, first, count).unsqueeze(0);
    };
    output.narrow(0, first_query, queries)
        .copy_(ops::attention_plain(sequence("query", first_query, queries), sequence("key", first_key, keys),
                                    sequence("value", first_key, keys))[0]);
  }
  stack->emplace_back(output);
  for (size_t more = 1; more < op.schema().returns().size(); ++more) stack->emplace_back(output.new_empty({0}));
}

using AtenAttention = Twins;
INSTANTIATE_TEST_SUITE_P(On, AtenAttention, ::testing::Values(AtenAttention::ParamType("emulated", at::kFloat)),
                         AtenAttention::name);

TEST_P(AtenAttention, GivesFlashOneSequenceForEachDocument) {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  library.impl("_flash_attention_forward", torch::CppFunction::makeFromBoxedFunction<flash_on_the_host>());
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t rows = between(1, 3);
    const int64_t length = trial % 3 == 0 ? 1 : between(2, 12);
    const int64_t span = length + (coin() ? 0 : between(1, 9));
    const bool trains = trial % 4 == 1;
    // Laid out as a cache is, with room to spare.
    const auto cached = [&] { return normal({rows, 2, span + 3, 8}, dtype()).transpose(1, 2).narrow(1, 0, span); };
    const at::Tensor queries = normal({rows, length, 4, 8}, dtype()).requires_grad_(trains);
    const at::Tensor keys = cached();
    const at::Tensor values = coin() ? cached() : cached().contiguous();
    const ops::AttentionMask mask = random_mask(rows, length, span, /*with_offsets=*/!trains && coin());
    EXPECT_TRUE(is_near(ops::attention_varlen(queries, keys, values, mask),
                        ops::attention_plain(queries, keys, values, mask), tolerance()))
        << trial;
  }
}

struct SdpaCall {
  bool has_mask;
  bool allows_cudnn;
  std::vector<int64_t> key_strides;
};
std::vector<SdpaCall> sdpa_calls;

std::unique_ptr<at::ObserverContext> note_sdpa_call(const at::RecordFunction& call) {
  if (std::string_view(call.name()) == "aten::scaled_dot_product_attention") {
    sdpa_calls.push_back({call.inputs()[3].isTensor() && call.inputs()[3].toTensor().defined(),
                          at::globalContext().userEnabledCuDNNSDP(), call.inputs()[1].toTensor().strides().vec()});
  }
  return nullptr;
}

TEST_P(AtenAttention, WithAMaskAvoidsCudnnAndHeadsWithoutAStride) {
  const at::Tensor queries = normal({2, 65, 4, 8}, dtype()).requires_grad_();
  const at::Tensor keys = normal({2, 65, 1, 8}, dtype());
  const at::CallbackHandle watch =
      at::addThreadLocalCallback(at::RecordFunctionCallback(note_sdpa_call).needsInputs(true));
  ops::attention(queries, keys, keys, {.document_starts = integers({2, 1}, 1, 9)});
  ops::attention(queries, keys, keys);
  at::removeCallback(watch);
  ASSERT_EQ(sdpa_calls.size(), 2);
  for (const SdpaCall& call : sdpa_calls) {
    EXPECT_EQ(call.allows_cudnn, !call.has_mask);
    EXPECT_EQ(std::ranges::count(call.key_strides, 0), 0);
  }
  EXPECT_TRUE(sdpa_calls[0].has_mask && !sdpa_calls[1].has_mask);
}

}  // namespace
}  // namespace depthroute::testing
