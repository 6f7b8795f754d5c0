#include "ops/embedding/value_embedding_cuda.h"

#include "ops/cuda/call.h"
#include "ops/embedding/value_embedding_call.h"

namespace depthroute::ops::cuda {
namespace {

Call call_for_heads(const char* name, const ValueLookup& lookup) {
  return {name, lookup.input.device(), lookup.input.scalar_type(), lookup.ids.numel(),
          lookup.table.size(1) / lookup.gate.size(0)};
}

GatedRows gated_rows_of(Call& call, const ValueLookup& lookup) {
  const auto& [table, ids, input, gate] = lookup;
  // No more of the table's rows than there are tokens count as read.
  const at::Tensor counted = table.slice(0, 0, ids.numel());
  return {.table = {call.read_strided(counted, table.size(1)), table.size(1), type_of(table.scalar_type())},
          .height = table.size(0),
          .ids = call.scalars<int64_t>(ids),
          .input = call.scalars<void>(input),
          .input_width = input.size(-1),
          .gate = call.scalars(gate),
          .heads = static_cast<int>(gate.size(0)),
          .gate_width = static_cast<int>(gate.size(1)),
          .widest_gate = kWidestValueGate};
}

}  // namespace

void add_value_embedding(const ValueLookup& lookup, const TokenMatrix& values) {
  Call call = call_for_heads("value embedding", lookup);
  call.read_strided(values.values, values.stride);
  call.launch(ValueEmbedding{gated_rows_of(call, lookup), call.write(values.values), values.stride});
}

ValueLookupGradients value_embedding_backward(const ValueLookup& lookup, const at::Tensor& gradient) {
  const at::Tensor rows = empty_beside(gradient, {lookup.ids.numel(), lookup.table.size(1)}, at::kFloat);
  const at::Tensor input = buffer_like(lookup.input).zero_();
  Call call = call_for_heads("value embedding backward", lookup);
  const at::Tensor gate = call.launch(ValueEmbeddingBackward{gated_rows_of(call, lookup), call.read(gradient),
                                                             call.write_floats(rows), call.scalars<void>(input)},
                                      {.sums = lookup.gate.numel()});
  return {rows, input, gate.view_as(lookup.gate)};
}

}  // namespace depthroute::ops::cuda
