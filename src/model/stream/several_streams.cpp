#include "model/stream/several_streams.h"

#include <utility>

#include "base/error.h"
#include "model/probe.h"

namespace depthroute {
namespace {

class SeveralStreamsPass final : public StreamPass {
 public:
  SeveralStreamsPass(const ops::StreamSettings& settings, SublayerRead read)
      : settings_(settings), streams_(ops::begin_streams(settings)), read_(std::move(read)) {}

  SublayerInput next(int64_t done, const at::Tensor& output, const ops::Norm& norm) override {
    if (probe_ == nullptr) return {read_(*streams_, done, output, norm)};
    const at::Tensor input = read_(*watched_, done, output, norm);
    probe_->on_stream(done, watched_->state().mean(2));
    const at::Tensor shares = watched_->read_weights().div(watched_->read_weights().sum(-1, /*keepdim=*/true));
    std::vector<RoutedSource> sources;
    sources.reserve(settings_.count);
    for (int64_t i = 0; i < settings_.count; ++i)
      sources.push_back({concat("stream ", i + 1), i, shares.narrow(-1, i, 1)});
    probe_->on_readout(done, sources);
    return {input};
  }

  void show_to(Probe& probe) override {
    probe_ = &probe;
    watched_ = std::make_unique<ops::PlainStreams>(settings_);
  }

 private:
  ops::StreamSettings settings_;
  std::unique_ptr<ops::Streams> streams_;
  SublayerRead read_;
  Probe* probe_ = nullptr;
  std::unique_ptr<ops::PlainStreams> watched_;
};

}  // namespace

OptionSpec streams_option() { return {"streams", OptionKind::integer, "4", "how many residual streams there are"}; }

int64_t count_streams(const Options& options) { return options.integer_within("streams", 2, ops::kMostStreams); }

int64_t stored_stream_bytes(const ModelConfig& config, int64_t streams) {
  return config.layers * streams * config.width * static_cast<int64_t>(sizeof(float));
}

std::unique_ptr<StreamPass> pass_over_streams(const ops::StreamSettings& settings, SublayerRead read) {
  return std::make_unique<SeveralStreamsPass>(settings, std::move(read));
}

}  // namespace depthroute
