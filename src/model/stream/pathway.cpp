#include "model/stream/pathway.h"

#include <utility>

namespace depthroute {
namespace {

class ResidualPass final : public StreamPass {
 public:
  explicit ResidualPass(at::Tensor embedding) : stream_(std::move(embedding)) {}

  at::Tensor next(int64_t /*done*/, const at::Tensor& output, const ops::Norm& norm) override {
    const ops::StreamStep step = ops::add_norm(stream_, output, norm);
    stream_ = step.stream;
    return step.normed;
  }

 private:
  at::Tensor stream_;
};

}  // namespace

std::unique_ptr<StreamPass> StreamPathway::begin(const Weights& /*weights*/, const at::Tensor& embedding,
                                                 at::ScalarType /*dtype*/) const {
  return std::make_unique<ResidualPass>(embedding);
}

std::unique_ptr<StreamPathway> make_stream_pathway(const ModelConfig& config) {
  const std::optional<PathwayChoice>& choice = config.variant.stream;
  return choice ? choice->definition->make_stream(choice->options, config) : std::make_unique<StreamPathway>();
}

}  // namespace depthroute
