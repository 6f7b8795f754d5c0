#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "model/weights.h"
#include "ops/norm/norm.h"

namespace depthroute {

class MixingTable;
class Probe;

// What a sublayer reads, normalised. Attention may project its keys and values from other inputs than its queries.
struct SublayerInput {
  at::Tensor main;
  at::Tensor for_keys = {};  // undefined for the main one
  at::Tensor for_values = {};
};

// The residual stream during one forward pass.
class StreamPass {
 public:
  virtual ~StreamPass() = default;

  // Takes the output of the last of `done` sublayers (undefined if none is done), and gives the input of the next one
  // or, after all of them, of the head. `norm` is the backbone's for that input.
  virtual SublayerInput next(int64_t done, const at::Tensor& output, const ops::Norm& norm) = 0;
  // Before the first sublayer.
  virtual void show_to(Probe& probe) = 0;
  // Likewise, with the Batch's. Only a pass that reads across tokens needs them.
  virtual void keep_within(const at::Tensor& /*document_starts*/) {}
};

// Decides what each sublayer reads. This class itself is the baseline.
class StreamPathway {
 public:
  virtual ~StreamPathway() = default;

  virtual std::vector<TensorSpec> tensors() const { return {}; }
  virtual void list_mixing(const Weights& /*weights*/, MixingTable& /*table*/) const {}
  // If so, the model has no norms before its sublayers and its head, and those that a pass is given have no gain.
  virtual bool replaces_norms() const { return false; }
  // For estimates: the bytes of one token that a pass keeps for the backward pass, beyond the baseline's. Unless a
  // pathway says otherwise, that is each sublayer's output.
  virtual int64_t kept_bytes(const ModelConfig& config, int64_t element_bytes) const;
  // `embedding` is float32, and `dtype` is the type of the sublayers' inputs and outputs.
  virtual std::unique_ptr<StreamPass> begin(const Weights& weights, const at::Tensor& embedding,
                                            at::ScalarType dtype) const;
};

// A residual stream that a pathway may replace after any sublayer. `rewrite(done, stream, output)` gives the new
// float32 stream, or an undefined tensor for the usual stream + output.
using StreamRewrite = std::function<at::Tensor(int64_t, const at::Tensor&, const at::Tensor&)>;
std::unique_ptr<StreamPass> rewriting_pass(const at::Tensor& embedding, StreamRewrite rewrite);

std::unique_ptr<StreamPathway> make_stream_pathway(const ModelConfig& config);

}  // namespace depthroute
