#pragma once

#include <utility>
#include <vector>

#include "ops/autograd.h"
#include "ops/readout/readout.h"

namespace depthroute::ops {

// What the fused readouts share: the queries as the kernels take them, and the checks on each input.
class ReadoutSequence : public Readouts {
 protected:
  explicit ReadoutSequence(const ReadoutSettings& settings);

  // Also takes the shape from the first input.
  void check(const ReadoutInput& input);

  // What autograd sees: the queries, stream, update, source, null source, its scores, the gate, gain and bias.
  Tensors differentiable_inputs(const ReadoutInput& input) const;
  static constexpr size_t kNullScoreInput = 5;

  // Completes this readout's backward pass, records it, and hands the queries on to the next.
  template <typename BackwardPass, typename NormCall>
  void record_readout(BackwardPass pass, const Tensors& inputs, const NormCall& norm) {
    pass.index = index_;
    pass.query_shape = queries_.sizes().vec();
    pass.norm = norm.saved;
    pass.adds_total = sum_sources_;
    queries_ = queries_.tensor_data();
    record("readout", inputs, {queries_, norm.new_stream, norm.normed}, std::move(pass));
  }

  at::Tensor queries_;  // by head
  at::Tensor rounded_queries_;
  int64_t count_;
  int64_t heads_;
  bool sum_sources_;
  int64_t index_ = 0;
  std::vector<int64_t> shape_;
};

namespace cpu {

// For a few tokens and no gradients, as in decoding.
std::unique_ptr<Readouts> begin_decode_readouts(const ReadoutSettings& settings);

}  // namespace cpu
}  // namespace depthroute::ops
