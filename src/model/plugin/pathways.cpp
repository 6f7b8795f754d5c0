#include "model/plugin/pathways.h"

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <array>
#include <map>
#include <utility>

#include "base/random.h"
#include "model/attention/pathway.h"
#include "model/plugin/host.h"
#include "model/plugin/registry.h"
#include "model/probe.h"
#include "model/stream/pathway.h"
#include "ops/sum/sum.h"

namespace depthroute {
namespace {

// One plugin with its options, for one shape of model. Python builds the module once, and finds it by `subject_`.
class PluginModule {
 public:
  PluginModule(const PathwayChoice& choice, const ModelConfig& config) {
    const Json names_of_transformers = {{"model_type", config.traits().name},
                                        {"num_hidden_layers", config.layers},
                                        {"hidden_size", config.width},
                                        {"num_attention_heads", config.heads},
                                        {"num_key_value_heads", config.kv_heads},
                                        {"head_dim", config.head_width},
                                        {"intermediate_size", config.ffn},
                                        {"vocab_size", config.vocab},
                                        {"max_position_embeddings", config.max_positions},
                                        {"rms_norm_eps", config.eps},
                                        {"initializer_range", config.init_std}};
    const std::map<std::string, std::string> options(choice.options.values().begin(), choice.options.values().end());
    const std::string& name = choice.definition->name;
    subject_ = to_json_line({{"name", name}, {"options", options}, {"config", names_of_transformers}});

    const char* prefix = choice.definition->make_stream != nullptr ? "model.stream_plugin." : "model.attention_plugin.";
    const PluginReply parameters = ask_plugin_host({"describe", subject_});
    for (const Json& parameter : parameters.json) {
      const auto draw = [subject = subject_, name, index = specs_.size()](uint64_t seed) {
        const auto own_seed = static_cast<int64_t>(hash_bytes(name, seed) >> 1U);
        const at::Tensor start = ask_plugin_host({"start", subject, own_seed}).tensors.at(index).contiguous();
        return std::vector<float>(start.const_data_ptr<float>(), start.const_data_ptr<float>() + start.numel());
      };
      specs_.push_back({.name = prefix + parameter.at("name").get<std::string>(),
                        .shape = parameter.at("shape"),
                        .role = TensorRole::pathway,
                        .draw = draw});
    }
  }

  const std::vector<TensorSpec>& tensors() const { return specs_; }
  Json ask(const std::string& action) const { return ask_plugin_host({action, subject_}).json; }

  // Whether it reads earlier tokens. The empty tensor shows the device.
  bool check(c10::Device device) const {
    return ask_plugin_host({"check", subject_, 0, {at::zeros({0}, at::TensorOptions(device))}}).json.get<bool>();
  }

  // `number` is the sublayer or the layer.
  ops::Tensors forward(const Weights& weights, int64_t number, const ops::Tensors& inputs,
                       const at::Tensor& document_starts) const {
    PluginRequest request = {"forward", subject_, number, {}, document_starts};
    for (const TensorSpec& spec : specs_) {
      const at::Tensor& weight = request.tensors.emplace_back(weights[spec.name]);
      // Whether a parameter is used may depend on the rows, and all ranks must agree that it has a gradient.
      if (ops::needs_gradient({weight}) && !weight.grad().defined()) weight.mutable_grad() = at::zeros_like(weight);
    }
    request.tensors.insert(request.tensors.end(), inputs.begin(), inputs.end());
    return ask_plugin_host(request).tensors;
  }

 private:
  std::string subject_;
  std::vector<TensorSpec> specs_;
};

class PluginStreamPass final : public StreamPass {
 public:
  PluginStreamPass(const PluginModule& module, const Weights& weights, const at::Tensor& embedding, int64_t sublayers)
      : module_(&module), weights_(&weights), sublayers_(sublayers), inputs_{embedding, embedding} {}

  SublayerInput next(int64_t done, const at::Tensor& output, const ops::Norm& norm) override {
    if (done > 0) inputs_[0] = ops::weighted_sum({inputs_[0], output}, {}, at::kFloat);
    if (probe_ != nullptr) probe_->on_stream(done, inputs_[0]);
    if (done == sublayers_) return {ops::add_norm(inputs_[0], {}, norm).normed};
    if (done > 0) inputs_.push_back(output.to(at::kFloat));
    return {ops::add_norm(module_->forward(*weights_, done, inputs_, document_starts_).at(0), {}, norm).normed};
  }

  void show_to(Probe& probe) override { probe_ = &probe; }
  void keep_within(const at::Tensor& document_starts) override { document_starts_ = document_starts; }

 private:
  const PluginModule* module_;
  const Weights* weights_;
  int64_t sublayers_;
  ops::Tensors inputs_;  // the stream, the embedding, and each sublayer's output
  at::Tensor document_starts_;
  Probe* probe_ = nullptr;
};

class StreamPlugin final : public StreamPathway {
 public:
  explicit StreamPlugin(const ModelConfig& config)
      : module_(config.variant.stream.value(), config), layers_(config.layers) {}

  std::vector<TensorSpec> tensors() const override { return module_.tensors(); }

  std::unique_ptr<StreamPass> begin(const Weights& weights, const at::Tensor& embedding,
                                    at::ScalarType /*dtype*/) const override {
    return std::make_unique<PluginStreamPass>(module_, weights, embedding, 2 * layers_);
  }

 private:
  PluginModule module_;
  int64_t layers_;
};

class AttentionPlugin final : public AttentionPathway {
 public:
  explicit AttentionPlugin(const ModelConfig& config) : module_(config.variant.attention.value(), config) {}

  std::vector<TensorSpec> tensors() const override { return module_.tensors(); }

  at::Tensor attend(const AttentionSite& site, const ops::Heads& heads,
                    std::vector<at::Tensor>& carried) const override {
    std::array<at::Tensor, 3> parts = {heads.queries, heads.keys, heads.values};
    const size_t first = carried.size();
    for (const at::Tensor& part : parts) carried.push_back(part.to(at::kFloat));
    const ops::Tensors chosen = module_.forward(*site.weights, site.layer, carried, site.batch.document_starts);
    for (size_t index = 0; index < parts.size(); ++index) {
      // What comes back untouched needs no way back from float32.
      if (chosen.at(index).is_same(carried[first + index])) continue;
      parts[index] = chosen[index].to(parts[index].scalar_type()).contiguous();
    }
    return site.attend_cached({parts[0], parts[1], parts[2]});
  }

 private:
  PluginModule module_;
};

}  // namespace

std::unique_ptr<StreamPathway> make_stream_plugin(const Options& /*options*/, const ModelConfig& config) {
  return std::make_unique<StreamPlugin>(config);
}

std::unique_ptr<AttentionPathway> make_attention_plugin(const Options& /*options*/, const ModelConfig& config) {
  return std::make_unique<AttentionPlugin>(config);
}

void require_sound_plugins(const ModelConfig& config, c10::Device device) {
  plugin_reads_earlier_tokens(config, device);
}

bool plugin_reads_earlier_tokens(const ModelConfig& config, c10::Device device) {
  bool reads = false;
  for (const auto& choice : {config.variant.stream, config.variant.attention}) {
    if (choice && is_plugin(*choice) && PluginModule(*choice, config).check(device)) reads = true;
  }
  return reads;
}

LogitChange logit_change_of_plugin(const PathwayChoice& choice, const ModelConfig& config) {
  const Json effect = PluginModule(choice, config).ask("effect");
  if (effect == "none") return LogitChange::none;
  return effect == "rescales" ? LogitChange::by_eps : LogitChange::expected;
}

}  // namespace depthroute
