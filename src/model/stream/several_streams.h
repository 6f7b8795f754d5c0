#pragma once

// What the pathways with several streams share.

#include <functional>
#include <memory>

#include "model/options.h"
#include "model/stream/pathway.h"
#include "ops/streams/streams.h"

namespace depthroute {

OptionSpec streams_option();
int64_t count_streams(const Options& options);
// For one token: the float32 streams after each layer.
int64_t stored_stream_bytes(const ModelConfig& config, int64_t streams);

// Gives a sublayer's input, as StreamPass::next does.
using SublayerRead = std::function<at::Tensor(ops::Streams&, int64_t, const at::Tensor&, const ops::Norm&)>;
// A probe is shown the streams' mean, and each one's share of each read.
std::unique_ptr<StreamPass> pass_over_streams(const ops::StreamSettings& settings, SublayerRead read);

}  // namespace depthroute
