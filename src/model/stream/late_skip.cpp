// The first layers have no skip connection around their attention.

#include "model/stream/pathway.h"

namespace depthroute {
namespace {

class LateSkip final : public StreamPathway {
 public:
  LateSkip(const Options& options, const ModelConfig& config)
      : start_(options.integer_within("start", 1, config.layers)) {}

  std::unique_ptr<StreamPass> begin(const Weights& /*weights*/, const at::Tensor& embedding,
                                    at::ScalarType /*dtype*/) const override {
    return rewriting_pass(embedding, [this](int64_t done, const at::Tensor& /*stream*/, const at::Tensor& output) {
      return done % 2 != 0 && done / 2 < start_ ? output.to(at::kFloat) : at::Tensor();
    });
  }

 private:
  int64_t start_;
};

}  // namespace

PathwayDefinition late_skip_pathway() {
  return {
      .name = "late-skip",
      .summary = "in the first layers, attention's output replaces the stream",
      .options = {{"start", OptionKind::integer, "1", "the last layer without a skip around its attention"}},
      .make_stream = construct<StreamPathway, LateSkip>,
  };
}

}  // namespace depthroute
