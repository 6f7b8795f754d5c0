#pragma once

#include <memory>

#include "model/options.h"
#include "model/stream/pathway.h"
#include "ops/streams/streams.h"

namespace depthroute {

// A pathway with several streams. A probe is shown their mean, and each one's share of each read.
class SeveralStreams : public StreamPathway {
 public:
  SeveralStreams(const Options& options, const ModelConfig& config);

  static OptionSpec streams_option();

  int64_t kept_bytes(const ModelConfig& config, int64_t element_bytes) const final;
  std::unique_ptr<StreamPass> begin(const Weights& weights, const at::Tensor& embedding,
                                    at::ScalarType dtype) const final;

  // Gives a sublayer's input, as StreamPass::next does.
  virtual at::Tensor read(ops::Streams& streams, const Weights& weights, int64_t done, const at::Tensor& output,
                          const ops::Norm& norm) const = 0;

 protected:
  int64_t streams_;
  int64_t sublayers_;
  int64_t width_;
  double eps_;
};

}  // namespace depthroute
