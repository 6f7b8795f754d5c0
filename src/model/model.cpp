#include "model/model.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>

#include <utility>

#include "base/error.h"
#include "model/attention/pathway.h"
#include "model/rope.h"
#include "model/stream/pathway.h"
#include "ops/autograd.h"
#include "ops/linear/linear.h"
#include "ops/loss/loss.h"
#include "ops/swiglu/swiglu.h"

namespace depthroute {
namespace {

using ops::Tensors;

ModelConfig validated(ModelConfig config) {
  validate(config);
  return config;
}

at::Tensor positions_of(const at::Tensor& tokens, const ForwardOptions& options) {
  const int64_t start = options.cache != nullptr ? options.cache->length() : 0;
  const at::Tensor positions = at::arange(start, start + tokens.size(1), tokens.options()).unsqueeze(0);
  return options.padding.defined() ? positions.sub(options.padding.unsqueeze(1)).clamp_min(0) : positions;
}

// A sublayer is a pure function, so that it can be recomputed. It maps its input, followed by the tensors that
// earlier layers carry, to its output, followed by those that it adds to them.

struct AttentionSublayer {
  const ModelConfig* config;
  const AttentionPathway* pathway;
  AttentionSite site;
  ops::Rotation rotation;

  Tensors operator()(const Tensors& inputs) const {
    const auto weight = [this](std::string_view name) { return site.weights->find(layer_tensor(site.layer, name)); };
    Tensors projections = {weight("self_attn.q_proj.weight"), weight("self_attn.k_proj.weight"),
                           weight("self_attn.v_proj.weight")};
    const ops::HeadLayout layout = {
        .query_heads = config->heads,
        .key_heads = projections[1].defined() ? config->kv_heads : 0,
        .value_heads = projections[2].defined() ? config->kv_heads : 0,
        .head_width = config->head_width,
        .query_gain = weight("self_attn.q_norm.weight"),
        .key_gain = weight("self_attn.k_norm.weight"),
        .eps = config->eps,
    };
    std::erase_if(projections, [](const at::Tensor& projection) { return !projection.defined(); });
    const ops::Heads heads = ops::split_heads(ops::linear(inputs[0], ops::join_rows(projections)), layout, rotation);

    Tensors carried(inputs.begin() + 1, inputs.end());
    const at::Tensor mixed = pathway->attend(site, heads, carried);
    Tensors outputs = {ops::linear(mixed.flatten(2), weight("self_attn.o_proj.weight"))};
    outputs.insert(outputs.end(), carried.begin() + std::ssize(inputs) - 1, carried.end());
    return outputs;
  }
};

struct MlpSublayer {
  const Weights* weights;
  int64_t layer;

  Tensors operator()(const Tensors& inputs) const {
    const auto weight = [this](std::string_view name) { return (*weights)[layer_tensor(layer, name)]; };
    const at::Tensor gate_and_up = ops::join_rows({weight("mlp.gate_proj.weight"), weight("mlp.up_proj.weight")});
    return {ops::linear(ops::swiglu(ops::linear(inputs[0], gate_and_up)), weight("mlp.down_proj.weight"))};
  }
};

}  // namespace

Model::Model(ModelConfig config, const Placement& placement)
    : config_(validated(std::move(config))),
      placement_(placement),
      weights_(tensor_table(config_), placement),
      rope_frequencies_(rope_frequencies(config_.rope, config_.head_width).to(placement.device)),
      stream_(make_stream_pathway(config_)),
      attention_(make_attention_pathway(config_)) {}

void Model::initialize(uint64_t seed) {
  for (const Parameter& parameter : weights_.parameters()) depthroute::initialize(parameter, seed, config_.init_std);
}

at::Tensor Model::hidden(const at::Tensor& tokens, const ForwardOptions& options) const {
  const at::Tensor embedding = at::embedding(weights_["model.embed_tokens.weight"], tokens).to(at::kFloat);
  require(options.cache == nullptr || !embedding.requires_grad(), "a KV cache cannot be used with gradients");
  const ops::Rotation rotation = rope_rotation(config_.rope, rope_frequencies_, positions_of(tokens, options));
  const std::unique_ptr<StreamPass> stream = stream_->begin(weights_, embedding, placement_.dtype);
  const auto norm = [this](const std::string& gain) {
    return ops::Norm{weights_[gain], config_.eps, placement_.dtype};
  };
  const auto run = [&options](const auto& sublayer, const Tensors& inputs) {
    return options.recompute ? ops::recompute(sublayer, inputs) : sublayer(inputs);
  };

  at::Tensor output;
  Tensors carried;
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    Tensors inputs = {stream->next(2 * layer, output, norm(layer_tensor(layer, "input_layernorm.weight")))};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const AttentionSite site = {layer, &weights_, options.cache, options.padding};
    const Tensors attended = run(AttentionSublayer{&config_, attention_.get(), site, rotation}, inputs);
    carried.insert(carried.end(), attended.begin() + 1, attended.end());

    inputs = {stream->next(2 * layer + 1, attended[0], norm(layer_tensor(layer, "post_attention_layernorm.weight")))};
    output = run(MlpSublayer{&weights_, layer}, inputs)[0];
  }
  if (options.cache != nullptr) options.cache->advance(tokens.size(1));
  return stream->next(2 * config_.layers, output, norm("model.norm.weight"));
}

at::Tensor Model::loss(const at::Tensor& hidden, const at::Tensor& targets, double scale) const {
  return ops::cross_entropy(hidden, head(), targets, scale);
}

at::Tensor Model::log_probabilities(const at::Tensor& hidden, const at::Tensor& targets) const {
  const at::NoGradGuard no_gradients;
  return ops::log_probabilities(hidden, head(), targets);
}

at::Tensor Model::logits(const at::Tensor& hidden) const { return ops::linear(hidden, head(), at::kFloat); }

const at::Tensor& Model::head() const {
  return weights_[config_.tied ? "model.embed_tokens.weight" : "lm_head.weight"];
}

}  // namespace depthroute
