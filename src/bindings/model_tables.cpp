// Which tensors a model has and how they start, under their names in files, for the Hugging Face class.

#include <torch/library.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "bindings/python_values.h"
#include "checkpoint/tensor_layout.h"
#include "infer/data_tokenizer.h"
#include "model/stream/pathway.h"
#include "retrofit/retrofit.h"
#include "run/run_folder.h"

namespace depthroute::bindings {
namespace {

// config.json, with our own fields even for a baseline.
Json own_config(const ModelConfig& config) {
  Json json = config_to_json(config);
  json.erase("architectures");
  json["backbone"] = backbone_name(config.backbone);
  json["variant"] = config.variant.full_name();
  return json;
}

std::string describe_model(const std::string& text) {
  const ModelConfig config = parse_config(text);
  for (const TensorSpec& spec : tensor_table(config)) {
    require(spec.role != TensorRole::pathway || !spec.start.empty(), "the Hugging Face class does not run '",
            config.variant.short_name(), "', whose pathway has matrices of its own; use the depthroute program");
  }
  const std::vector<TensorSpec> of_stream = make_stream_pathway(config)->tensors();
  const Weights shapes(tensor_table(config), {.device = at::kMeta});
  StoredTensors tensors;
  std::map<std::string, TensorSpec> specs;
  for (const Parameter& parameter : shapes.parameters()) {
    tensors.emplace(parameter.spec.name, parameter.value);
    specs.emplace(parameter.spec.name, parameter.spec);
  }

  Json table = Json::array();
  for (const auto& [name, tensor] : to_file_layout(tensors, config)) {
    // Tensors that a file joins all start alike.
    const TensorSpec& spec = specs.at(from_file_layout({{name, tensor}}, config).begin()->first);
    const bool in_stream = std::ranges::find(of_stream, spec.name, &TensorSpec::name) != of_stream.end();
    table.push_back({{"name", name},
                     {"shape", tensor.sizes().vec()},
                     {"owner", spec.role != TensorRole::pathway ? "backbone" : (in_stream ? "stream" : "attention")},
                     {"start", spec.start},
                     {"deviation", config.init_std * spec.spread}});
  }
  return to_json_line({{"config", own_config(config)}, {"layers", config.layers}, {"tensors", table}});
}

// The new config, the tensors, and why the logits change if they do.
std::tuple<std::string, TensorDict, std::string> retrofit_model(const std::string& text, const std::string& variant,
                                                                const TensorDict& given) {
  ModelConfig config = parse_config(text);
  std::map<std::string, at::Tensor> in_files;
  for (const auto& entry : given) in_files.emplace(entry.key(), entry.value());
  const StoredTensors stored = from_file_layout(in_files, config);
  for (const TensorSpec& spec : tensor_table(config)) {
    require(stored.contains(spec.name), "the model lacks ", name_in_files(spec.name, config),
            "; retrofit a plain causal language model, before wrapping it or adding adapters");
  }

  const Retrofit retrofit = plan_retrofit(stored, config, added_to(config.variant, Variant::parse_typed(variant)));
  const StoredTensors tensors = retrofitted_tensors(stored, config, retrofit.after);
  config.variant = retrofit.after;
  TensorDict result;
  for (const auto& [name, tensor] : to_file_layout(tensors, config)) result.insert(name, tensor);
  return {to_json_line(own_config(config)), result,
          retrofit.change == LogitChange::expected ? retrofit.consequence() : ""};
}

std::string model_of_run(const std::string& run) { return resolve_model_folder(run).string(); }

bool has_tokenizer(const std::string& model) { return has_tokenizer_files(model); }

std::vector<std::string> built_in_names() {
  std::vector<std::string> names = {Variant().full_name()};
  for (const PathwayDefinition& pathway : pathway_table()) {
    names.push_back(pathway.name);
    for (const PathwayAlias& alias : pathway.aliases) names.push_back(alias.name);
  }
  return names;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(depthroute, library) {
  library.def("_built_in_names", built_in_names);
  library.def("_describe_model", describe_model);
  library.def("_has_tokenizer", has_tokenizer);
  library.def("_model_of_run", model_of_run);
  library.def("_retrofit_model", retrofit_model);
}

}  // namespace depthroute::bindings
