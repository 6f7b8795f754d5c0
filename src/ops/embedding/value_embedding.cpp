#include "ops/embedding/value_embedding.h"

#include <algorithm>
#include <span>

#include "ops/cpu/tensors.h"
#include "ops/cuda/choice.h"
#include "ops/cuda/grid.h"
#include "ops/embedding/embedding.h"
#include "ops/embedding/value_embedding_call.h"
#include "ops/embedding/value_embedding_kernel.h"
#include "ops/expect.h"

namespace depthroute::ops {

at::Tensor add_value_embedding_plain(const at::Tensor& values, const at::Tensor& table, const at::Tensor& ids,
                                     const at::Tensor& input, const at::Tensor& gate) {
  const at::Tensor gates = input.narrow(-1, 0, gate.size(1)).to(at::kFloat).matmul(gate.t()).sigmoid();
  const at::Tensor rows = embedding_plain(table, ids).view(values.sizes());
  return rows.mul(gates.mul(kWidestValueGate).unsqueeze(-1)).add(values).to(values.scalar_type());
}

namespace {

void check_lookup(const at::Tensor& values, const ValueLookup& lookup) {
  constexpr const char* kOp = "value embedding";
  const auto& [table, ids, input, gate] = lookup;
  const at::Device device = values.device();
  require(values.dim() == 4 && gate.dim() == 2, kOp, ": the values need four dimensions, and the gate two");
  const at::IntArrayRef shape = values.sizes();
  expect_on(device, kOp, "the table", table, {table.size(0), shape[2] * shape[3]}, table.scalar_type());
  expect_on(device, kOp, "the ids", ids, {shape[0], shape[1]}, at::kLong);
  expect_on(device, kOp, "the input", input, {shape[0], shape[1], input.size(-1)}, values.scalar_type());
  expect_on(device, kOp, "the gate", gate, {shape[2], std::min<int64_t>({gate.size(1), input.size(-1), cuda::kWarp})},
            at::kFloat);
}

// For the CPU's kernels, which are spared a check of each id.
cpu::GatedRows gated_rows(const ValueLookup& lookup) {
  const std::span ids(lookup.ids.const_data_ptr<int64_t>(), lookup.ids.numel());
  const auto [least, most] = std::ranges::minmax(ids);
  require(least >= 0 && most < lookup.table.size(0), "value embedding: the table has no row ",
          least < 0 ? least : most);
  return {.tokens = std::ssize(ids),
          .heads = lookup.gate.size(0),
          .head_width = lookup.table.size(1) / lookup.gate.size(0),
          .table = cpu::rows_of(lookup.table),
          .ids = ids.data(),
          .input = cpu::rows_of(lookup.input),
          .gate = cpu::floats_of(lookup.gate),
          .gate_width = lookup.gate.size(1),
          .widest_gate = kWidestValueGate};
}

ValueLookupGradients value_embedding_backward_cpu(const ValueLookup& lookup, const at::Tensor& gradient) {
  ValueLookupGradients results = {cpu::empty({lookup.ids.numel(), lookup.table.size(1)}, at::kFloat),
                                  cpu::buffer_like(lookup.input), cpu::buffer_like(lookup.gate)};
  cpu::launch(
      cpu::ValueEmbeddingBackward{gated_rows(lookup),
                                  {gradient.data_ptr(), lookup.table.size(1), cpu::type_of(gradient.scalar_type())},
                                  cpu::floats_of(results.rows),
                                  cpu::rows_of(results.input),
                                  cpu::floats_of(results.gate)});
  return results;
}

}  // namespace

at::Tensor add_value_embedding(const at::Tensor& values, const Weight& table, const at::Tensor& ids,
                               const at::Tensor& input, const at::Tensor& gate) {
  const ValueLookup lookup = {table.master(), ids.contiguous(), input.contiguous(), gate.contiguous()};
  check_lookup(values, lookup);
  const bool on_gpu = cuda::has_kernels_for(values) && cuda::has_kernels_for(lookup.table);
  if (!on_gpu && !(cpu::has_kernels_for(values) && cpu::has_kernels_for(lookup.table))) {
    return add_value_embedding_plain(values, table.differentiable(), ids, input, gate);
  }
  const TokenMatrix sum(values.tensor_data());
  if (on_gpu) {
    cuda::add_value_embedding(lookup, sum);
  } else {
    cpu::launch(cpu::ValueEmbedding{gated_rows(lookup),
                                    {sum.values.data_ptr(), sum.stride, cpu::type_of(values.scalar_type())}});
  }
  record("value_embedding", {values, input, gate, table.parts()[0]}, {sum.values},
         [lookup, table, on_gpu](const Tensors& gradients) {
           const auto backward = on_gpu ? cuda::value_embedding_backward : value_embedding_backward_cpu;
           const ValueLookupGradients results = backward(lookup, gradients[0].contiguous());
           add_to_rows(table, lookup.ids, results.rows);
           return Tensors{gradients[0], results.input, results.gate, {}};
         });
  return sum.values;
}

}  // namespace depthroute::ops
