#include "checkpoint/model_folder.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/weight_files.h"
#include "ops/runtime.h"

namespace depthroute {
namespace {

using StoredTensors = std::map<std::string, at::Tensor>;

constexpr std::string_view kConfigFileName = "config.json";
constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

void require_model_folder(const Path& folder) {
  std::error_code ignored;
  require(std::filesystem::exists(folder, ignored), folder, ": no such model folder");
  require(std::filesystem::is_directory(folder, ignored), folder, " is a file; name the model's folder instead");
  require(std::filesystem::exists(folder / kConfigFileName, ignored), folder, " is not a model folder: it has no ",
          kConfigFileName);
}

void apply_generation_config(const Path& path, ModelConfig& config) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return;
  const Json json = read_json_file(path);
  std::vector<int64_t> tokens = read_eos_tokens(JsonFields(json, path.string()));
  if (!tokens.empty()) config.eos_tokens = std::move(tokens);
}

// "3 tensors (a, b, c)". One wrong setting can affect hundreds, so a long list is cut.
std::string list_tensors(std::vector<std::string> names) {
  constexpr size_t kMostListed = 12;
  const size_t count = names.size();
  if (count > kMostListed) {
    names.resize(kMostListed);
    names.push_back(concat("and ", count - kMostListed, " more"));
  }
  return concat(count, count == 1 ? " tensor (" : " tensors (", join(names, ", "), ")");
}

// A tied matrix may be stored under either of its names, or under both.
void merge_tied_head(const Path& folder, StoredTensors& stored) {
  const auto head = stored.extract(kHeadName);
  if (head.empty()) return;
  const auto [embedding, only_copy] = stored.emplace(kEmbeddingName, head.mapped());
  require(only_copy || embedding->second.equal(head.mapped().to(embedding->second.scalar_type())), folder, ": ",
          kHeadName, " differs from the embedding, but ", kConfigFileName,
          " ties them; set tie_word_embeddings to false to use both");
}

StoredTensors read_stored_tensors(const Path& folder, const ModelConfig& config) {
  StoredTensors stored = read_weight_files(folder);
  // Older transformers saved RoPE's frequencies, which follow from the config.
  std::erase_if(stored, [](const auto& named) { return named.first.ends_with("rotary_emb.inv_freq"); });
  if (config.tied) merge_tied_head(folder, stored);
  return stored;
}

struct Differences {
  std::vector<std::string> missing;
  std::vector<std::string> missing_pathway;
  std::vector<std::string> misshapen;
  std::vector<std::string> not_real;
  std::vector<std::string> unused;
};

Differences compare(const std::vector<TensorSpec>& table, StoredTensors stored) {
  Differences found;
  for (const TensorSpec& spec : table) {
    const auto node = stored.extract(spec.name);
    if (node.empty()) {
      (spec.role == TensorRole::pathway ? found.missing_pathway : found.missing).push_back(spec.name);
    } else if (!node.mapped().is_floating_point()) {
      found.not_real.push_back(spec.name);
    } else if (const at::IntArrayRef shape = spec.shape; node.mapped().sizes() != shape) {
      found.misshapen.push_back(concat(spec.name, " is ", node.mapped().sizes(), " instead of ", shape));
    }
  }
  for (const auto& [name, tensor] : stored) found.unused.push_back(name);
  return found;
}

std::string unchanged_starts(const Variant& variant) {
  std::string hints;
  for (const std::optional<PathwayChoice>& choice : {variant.stream, variant.attention}) {
    if (choice && !choice->definition->unchanged_start.empty()) hints += "; " + choice->definition->unchanged_start;
  }
  return hints;
}

void report(const Path& folder, const Differences& found, const Variant& variant, bool trainable) {
  const std::string name = variant.short_name();
  if (!found.unused.empty()) warn(concat(folder, ": '", name, "' does not use ", list_tensors(found.unused)));
  require(found.not_real.empty(), folder, ": quantized weights are not supported, but there are integers in ",
          list_tensors(found.not_real));
  require(found.misshapen.empty(), folder, ": ", kConfigFileName, " gives another shape to ",
          list_tensors(found.misshapen));
  require(found.missing.empty(), folder, " lacks ", list_tensors(found.missing), " that '", name, "' needs");
  if (found.missing_pathway.empty()) return;
  require(trainable, folder, " lacks ", list_tensors(found.missing_pathway), " that '", name,
          "' needs; `depthroute train --from` adds and trains them");
  notify(concat("'", name, "' adds ", found.missing_pathway.size(), " tensors to ", folder,
                ", at their starting values, which can change its outputs before the first step",
                unchanged_starts(variant)));
}

}  // namespace

ModelConfig read_model_config(const Path& folder, const std::optional<Variant>& variant) {
  require_model_folder(folder);
  const Path path = folder / kConfigFileName;
  ModelConfig config = config_from_json(read_json_file(path), path.string());
  apply_generation_config(folder / "generation_config.json", config);
  if (variant) {
    config.variant = *variant;
    validate(config);
  }
  return config;
}

Model load_model(const Path& folder, const ModelConfig& config, const Placement& placement) {
  const StoredTensors stored = read_stored_tensors(folder, config);
  // Before allocating, so that a wrong config cannot ask for more memory than its files hold.
  report(folder, compare(tensor_table(config), stored), config.variant, placement.trainable);

  Model model(config, placement);
  const at::NoGradGuard no_gradients;
  for (const Parameter& parameter : model.weights().parameters()) {
    if (const auto tensor = stored.find(parameter.spec.name); tensor != stored.end()) {
      parameter.value.copy_(tensor->second);
    } else {
      initialize(parameter, /*seed=*/0, config.init_std);
    }
  }
  return model;
}

std::optional<Tokenizer> try_tokenizer(const Path& folder) {
  try {
    return Tokenizer::load_if_present(folder);
  } catch (const Error& error) {
    warn(concat("going on without the model's tokenizer: ", error.what()));
    return std::nullopt;
  }
}

void save_model(const Path& folder, const Model& model, const std::optional<Tokenizer>& tokenizer) {
  NamedTensors tensors;
  for (const Parameter& parameter : model.weights().parameters()) {
    tensors.emplace_back(parameter.spec.name, parameter.value);
  }
  write_safetensors(folder / kWeightsFileName, tensors);
  if (tokenizer) tokenizer->save(folder);

  Json config = config_to_json(model.config());
  const std::string dtype = ops::dtype_name(model.weights()[kEmbeddingName].scalar_type());
  config["dtype"] = dtype;
  config["torch_dtype"] = dtype;
  // Last, since it is what makes the folder a model.
  write_json_file(folder / kConfigFileName, config);
}

}  // namespace depthroute
