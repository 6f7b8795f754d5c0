// Value embeddings, as in nanochat: every other layer adds a row of a table of its own to each token's values.

#include "ops/embedding/value_embedding.h"

#include <cmath>

#include "base/error.h"
#include "model/attention/pathway.h"
#include "model/mixing.h"

namespace depthroute {
namespace {

class ValueEmbedding final : public AttentionPathway {
 public:
  ValueEmbedding(const Options& /*options*/, const ModelConfig& config)
      : layers_(config.layers),
        vocab_(config.vocab),
        kv_heads_(config.kv_heads),
        head_width_(config.head_width),
        deviation_(1 / std::sqrt(config.width)) {
    require(config.width >= kGateInputs, "value-embedding: its gates read ", kGateInputs,
            " elements of the stream, and the width is only ", config.width);
  }

  std::vector<TensorSpec> tensors() const override {
    std::vector<TensorSpec> specs;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      if (!has_table(layer)) continue;
      specs.push_back({.name = table_name(layer),
                       .shape = {vocab_, kv_heads_ * head_width_},
                       .role = TensorRole::pathway,
                       .precision = Precision::compute,
                       .only_looked_up = true,
                       .deviation = deviation_});
      specs.push_back({gate_name(layer), {kv_heads_, kGateInputs}, TensorRole::pathway, {0}});
    }
    return specs;
  }

  void list_mixing(const Weights& weights, MixingTable& table) const override {
    for (int64_t layer = 0; layer < layers_; ++layer) {
      if (!has_table(layer)) continue;
      const at::Tensor& rows = weights[table_name(layer)];
      // By rows, since one float32 sum over a large table would lose its last digits.
      const at::Tensor squares = rows.norm(2, {1}, /*keepdim=*/false, at::kFloat).square().sum();
      table.add("value_embedding", "table RMS", layer, squares.div(rows.numel()).sqrt());
      table.add("value_embedding", "gate norm", layer, weights[gate_name(layer)].norm());
    }
  }

  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& /*carried*/) const override {
    if (!has_table(site.layer)) return site.attend_cached(heads);
    // The op writes over the layer's own values, which a probe may have kept.
    const at::Tensor own = site.probe != nullptr ? heads.values.clone() : heads.values;
    const at::Tensor values =
        ops::add_value_embedding(own, site.weights->matrix(table_name(site.layer)), site.batch.tokens, site.input,
                                 (*site.weights)[gate_name(site.layer)]);
    return site.attend_cached({heads.queries, heads.keys, values});
  }

 private:
  static constexpr int64_t kGateInputs = 12;

  static std::string table_name(int64_t layer) { return layer_tensor(layer, "self_attn.value_embed.weight"); }
  static std::string gate_name(int64_t layer) { return layer_tensor(layer, "self_attn.value_gate.weight"); }

  // The last layer, and every other one below it.
  bool has_table(int64_t layer) const { return (layers_ - 1 - layer) % 2 == 0; }

  int64_t layers_;
  int64_t vocab_;
  int64_t kv_heads_;
  int64_t head_width_;
  double deviation_;
};

}  // namespace

PathwayDefinition value_embedding_pathway() {
  return {
      .name = "value-embedding",
      .summary = "every other layer adds a gated row of a table of its own to each token's values",
      .retrofit = {{.starts = {{"value_embed.weight", 0}}}},
      .make_attention = construct<AttentionPathway, ValueEmbedding>,
  };
}

}  // namespace depthroute
