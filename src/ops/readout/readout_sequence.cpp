#include "ops/readout/readout_sequence.h"

#include <ATen/ops/arange.h>

#include "base/error.h"
#include "ops/expect.h"

namespace depthroute::ops {

at::Tensor queries_by_head(const at::Tensor& queries, int64_t heads) {
  if (heads == 1) return queries;
  const at::Tensor head = at::arange(heads, queries.options());
  const at::Tensor is_own = head.view({-1, 1, 1}).eq(head.view({-1, 1}));
  return queries.view({queries.size(0), 1, heads, -1}).mul(is_own).view({-1, queries.size(1)});
}

ReadoutSequence::ReadoutSequence(const ReadoutSettings& settings)
    : queries_(queries_by_head(settings.queries, settings.heads)),
      rounded_queries_(queries_.tensor_data().to(settings.dtype).contiguous()),
      count_(settings.queries.size(0)),
      heads_(settings.heads),
      sum_sources_(settings.sum_sources) {}

void ReadoutSequence::check(const ReadoutInput& input) {
  const Source& source = input.source;
  require(index_ < count_, "readout: there are only ", count_, " queries");
  if (index_ == 0) {
    require(input.stream.defined() || source.values.defined(), "readout: the first needs a stream or a source");
    shape_ = (input.stream.defined() ? input.stream : source.values).sizes().vec();
  }
  require(input.stream.defined() || !input.update.defined(), "readout: an update needs a stream");
  require(!source.values.defined() ||
              (index_ <= source.first_reader && source.first_reader < source.end_reader && source.end_reader <= count_),
          "readout ", index_, " of ", count_, ": a source cannot have the readers [", source.first_reader, ", ",
          source.end_reader, ")");
  const at::Device device = rounded_queries_.device();
  expect_on(device, "readout", "the queries", rounded_queries_, {count_ * heads_, shape_.back()}, input.norm.dtype);
  expect_on(device, "readout", "the source", source.values, shape_, input.norm.dtype);
  expect_on(device, "readout", "the null source", input.null, {shape_.back()}, at::kFloat);
  expect_on(device, "readout", "the gate", input.gate, {}, at::kFloat);
}

Tensors ReadoutSequence::differentiable_inputs(const ReadoutInput& input) const {
  const at::Tensor null_score =
      input.null.defined()
          ? unit_rms(input.null, input.norm.eps).mul(queries_.narrow(0, index_ * heads_, heads_)).sum(1)
          : at::Tensor();
  return {queries_,   input.stream, input.update,    input.source.values, input.null,
          null_score, input.gate,   input.norm.gain, input.norm.bias};
}

}  // namespace depthroute::ops
