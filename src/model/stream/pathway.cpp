#include "model/stream/pathway.h"

#include <utility>

#include "model/probe.h"

namespace depthroute {
namespace {

class ResidualPass final : public StreamPass {
 public:
  ResidualPass(at::Tensor embedding, StreamRewrite rewrite)
      : stream_(std::move(embedding)), rewrite_(std::move(rewrite)) {}

  SublayerInput next(int64_t done, const at::Tensor& output, const ops::Norm& norm) override {
    const at::Tensor rewritten = rewrite_ && done > 0 ? rewrite_(done, stream_, output) : at::Tensor();
    const ops::StreamStep step =
        rewritten.defined() ? ops::add_norm(rewritten, {}, norm) : ops::add_norm(stream_, output, norm);
    stream_ = step.stream;
    if (probe_ != nullptr) probe_->on_stream(done, stream_);
    return {step.normed};
  }

  void show_to(Probe& probe) override { probe_ = &probe; }

 private:
  at::Tensor stream_;
  StreamRewrite rewrite_;
  Probe* probe_ = nullptr;
};

}  // namespace

int64_t StreamPathway::kept_bytes(const ModelConfig& config, int64_t element_bytes) const {
  return 2 * config.layers * config.width * element_bytes;
}

std::unique_ptr<StreamPass> StreamPathway::begin(const Weights& /*weights*/, const at::Tensor& embedding,
                                                 at::ScalarType /*dtype*/) const {
  return rewriting_pass(embedding, nullptr);
}

std::unique_ptr<StreamPass> rewriting_pass(const at::Tensor& embedding, StreamRewrite rewrite) {
  return std::make_unique<ResidualPass>(embedding, std::move(rewrite));
}

std::unique_ptr<StreamPathway> make_stream_pathway(const ModelConfig& config) {
  const std::optional<PathwayChoice>& choice = config.variant.stream;
  return choice ? choice->definition->make_stream(choice->options, config) : std::make_unique<StreamPathway>();
}

}  // namespace depthroute
