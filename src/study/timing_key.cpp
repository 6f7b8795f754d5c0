#include "study/timing_key.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"
#include "checkpoint/config_json.h"
#include "model/plugin/registry.h"
#include "model/tensor_table.h"
#include "ops/runtime.h"
#include "run/manifest.h"

namespace depthroute {
namespace {

// `keeps(pathway, option, is_default)` chooses the options to spell out.
template <typename Keeps>
std::string spell_variant(const Variant& variant, const Keeps& keeps) {
  std::vector<std::string> pathways;
  for (const auto& choice : {variant.stream, variant.attention}) {
    if (!choice) continue;
    const std::string& pathway = choice->definition->name;
    const Options defaults(choice->definition->options);
    std::vector<std::string> options;
    for (const auto& [name, value] : choice->options.values()) {
      if (keeps(pathway, name, value == defaults.text(name))) options.push_back(concat(name, "=", value));
    }
    pathways.push_back(concat(pathway, options.empty() ? "" : ":", join(options, ",")));
  }
  return pathways.empty() ? "baseline" : join(pathways, "+");
}

// The count of parameters stands for the config keys that add tensors, such as biases and an untied head.
Settings timed_shape(const ModelConfig& model) {
  return {{"backbone", concat(model.traits().name)},
          {"layers", concat(model.layers)},
          {"width", concat(model.width)},
          {"heads", concat(model.heads)},
          {"kv-heads", concat(model.kv_heads)},
          {"head-width", concat(model.head_width)},
          {"ffn", concat(model.ffn)},
          {"vocab", concat(model.vocab)},
          {"parameters", concat(count_parameters(model))}};
}

// A setting that is free on resuming counts only where a row has its own, so that a study keeps its steps when it goes
// on under another runtime.
Settings timed_settings(const RunPlan& plan, const Settings& overrides) {
  Settings timed;
  for (const auto& [spec, value] : stored_settings(plan)) {
    const bool counts =
        spec.on_resume == OnResume::free ? find_setting(overrides, spec.name).has_value() : value != spec.when_absent;
    if (!spec.changes_step_time || !counts) continue;
    timed.push_back({spec.name, to_plain_text(value)});
  }
  return timed;
}

bool lists(std::string_view names, const std::string& name) { return std::ranges::count(split(names, ' '), name) > 0; }

// The keys of release 0.1.0 end in a hash of the text of a whole config, so finding them takes the options, config
// keys and timed settings that it had. Never add to these lists. Nothing for a plan that it could not have made.
std::optional<std::string> first_release_hash(const RunPlan& plan, const Settings& overrides) {
  static const std::map<std::string, std::string> options = {{"route", "sources read blocks partial null gate"},
                                                             {"denseformer", "dilation period"},
                                                             {"hidden-residual", "first own"},
                                                             {"late-skip", "start"},
                                                             {"resformer", "first own learn source layers rescale"},
                                                             {"neutreno", "weight"},
                                                             {"cla", "share"}};
  constexpr std::string_view kConfigKeys =
      "model_type architectures format_version backbone variant num_hidden_layers hidden_size num_attention_heads "
      "num_key_value_heads head_dim intermediate_size max_position_embeddings attention_bias mlp_bias hidden_act "
      "rms_norm_eps rope_theta rope_scaling rope_parameters n_layer n_embd n_head n_inner n_positions "
      "activation_function layer_norm_epsilon embd_pdrop attn_pdrop resid_pdrop vocab_size tie_word_embeddings "
      "initializer_range bos_token_id eos_token_id";
  if (!lists("qwen3 qwen2 llama gpt2", concat(plan.model.traits().name))) return std::nullopt;
  for (const Setting& setting : timed_settings(plan, overrides)) {
    if (!lists("batch length freeze dtype micro-batch recompute", setting.name)) return std::nullopt;
  }

  Json config = Json::object();
  const Json current = config_to_json(plan.model);
  for (const auto& [key, value] : current.items()) {
    if (lists(kConfigKeys, key)) config[key] = value;
  }
  // A later option is spelled out only away from its default, and then no stored hash matches.
  if (config.contains("variant")) {
    config["variant"] = spell_variant(plan.model.variant, [](const auto& pathway, const auto& name, bool is_default) {
      return !is_default || (options.contains(pathway) && lists(options.at(pathway), name));
    });
  }
  if (config_to_json(config_from_json(config, "a study's model")) != current) return std::nullopt;

  Settings runtime = overrides;
  std::erase_if(runtime, [](const Setting& one) { return !lists("micro-batch recompute", one.name); });
  const TrainSettings& settings = plan.settings;
  return concat(" ", std::hex,
                hash_bytes(concat(to_json_line(config), " ", settings.batch, " ", settings.length, " ",
                                  settings.rates.count_trainable(plan.model), " ",
                                  ops::dtype_name(plan.placement.dtype), " ", format_settings(runtime))));
}

}  // namespace

std::string timing_key(const RunPlan& plan, const Settings& overrides, const Json& stored_times) {
  if (const std::optional<std::string> hash = first_release_hash(plan, overrides)) {
    for (const auto& entry : stored_times.items()) {
      if (entry.key().ends_with(*hash)) return entry.key();
    }
  }
  const auto is_set = [](const auto& /*pathway*/, const auto& /*name*/, bool is_default) { return !is_default; };
  // An edited plugin may take another time.
  Json plugins = {{kPluginsKey, Json::object()}};
  record_plugins(plan.model.variant, plugins);
  std::string sources;
  for (const Json& source : plugins.at(kPluginsKey)) sources += " " + source.at("sha256").get<std::string>();
  return concat(spell_variant(plan.model.variant, is_set), sources, " ", format_settings(timed_shape(plan.model)), " ",
                format_settings(timed_settings(plan, overrides)));
}

}  // namespace depthroute
