// Manifold-constrained hyper-connections (arXiv:2512.24880), with the tensor names of transformers' DeepSeek-V4. Each
// token decides how a sublayer reads from several streams, how it writes to them, and how they mix.

#include <cmath>

#include "base/error.h"
#include "model/mixing.h"
#include "model/stream/several_streams.h"

namespace depthroute {
namespace {

class HyperConnections final : public SeveralStreams {
 public:
  HyperConnections(const Options& options, const ModelConfig& config)
      : SeveralStreams(options, config), mixes_(options.text("mix") == "sinkhorn") {}

  std::vector<TensorSpec> tensors() const override {
    std::vector<TensorSpec> specs;
    for (int64_t sublayer = 0; sublayer <= sublayers_; ++sublayer) {
      const int64_t parts = sublayer == sublayers_ ? 1 : (mixes_ ? 3 : 2);
      // The read is the streams' mean, the write reaches each of them whole, and the mix is near the identity.
      std::vector<float> base(streams_, -std::log(static_cast<float>(streams_ - 1)));
      if (parts > 1) base.resize(2 * streams_, 0);
      for (int64_t i = 0; parts > 2 && i < streams_ * streams_; ++i) base.push_back(i % (streams_ + 1) == 0 ? 0 : -8);
      const std::string name = prefix(sublayer);
      specs.push_back({name + "fn", {std::ssize(base), streams_ * width_}, TensorRole::pathway});
      specs.push_back({name + "base", {std::ssize(base)}, TensorRole::pathway, base});
      specs.push_back({name + "scale", {parts}, TensorRole::pathway, {0.01F}});
    }
    return specs;
  }

  // The coefficients that `base` alone gives. A token's own depart from them by `scale`.
  void list_mixing(const Weights& weights, MixingTable& table) const override {
    for (int64_t sublayer = 0; sublayer < sublayers_; ++sublayer) {
      const std::string kind = sublayer % 2 == 0 ? "attention" : "mlp";
      const at::Tensor base = weights[prefix(sublayer) + "base"].cpu();
      const at::Tensor shares = base.sigmoid();
      for (int64_t i = 0; i < streams_; ++i) {
        table.add(kind + "_read", concat("stream ", i + 1), sublayer / 2, shares[i]);
        table.add(kind + "_write", concat("stream ", i + 1), sublayer / 2, shares[streams_ + i].mul(2));
      }
      if (!mixes_) continue;
      const at::Tensor mix = ops::sinkhorn_plain(base.slice(0, 2 * streams_).view({streams_, streams_}));
      table.add("stream_exchange", kind, sublayer / 2, mix.diagonal().mean().neg().add(1));
    }
  }

  at::Tensor read(ops::Streams& streams, const Weights& weights, int64_t done, const at::Tensor& output,
                  const ops::Norm& norm) const override {
    const std::string name = prefix(done);
    return streams.read(output, {weights[name + "fn"], weights[name + "base"], weights[name + "scale"]}, norm);
  }

 private:
  std::string prefix(int64_t sublayer) const {
    if (sublayer == sublayers_) return "model.hc_head.hc_";
    return layer_tensor(sublayer / 2, sublayer % 2 == 0 ? "attn_hc." : "ffn_hc.");
  }

  bool mixes_;
};

}  // namespace

PathwayDefinition mhc_pathway() {
  return {
      .name = "mhc",
      .summary = "several streams, which each token reads, writes and mixes in its own way",
      .options = {SeveralStreams::streams_option(),
                  {"mix", OptionKind::choice, "sinkhorn", "how the streams mix", {"sinkhorn", "identity"}}},
      .aliases = {{"identity-hc", "mix=identity", "mhc whose streams do not mix"}},
      // The streams stay equal until the scales have grown, and the random `fn` then sets them apart.
      .retrofit = {{.starts = {{.suffix = "scale", .value = 0}}}},
      .make_stream = construct<StreamPathway, HyperConnections>,
  };
}

}  // namespace depthroute
