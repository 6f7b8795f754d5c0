#include "checkpoint/tensor_layout.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "checkpoint/layered_names.h"
#include "checkpoint/mapped_tensor.h"
#include "model/tensor_table.h"

namespace depthroute {
namespace {

// A module that files know by another name. In a name, # stands for the layer.
struct Module {
  std::string_view in_files;
  // Several lie side by side, each as wide as the model. A layer may lack the last ones.
  std::vector<std::string_view> parts;
  bool transposed = false;
};

struct Layout {
  // Of all but the head. The folder of a model without a head lacks it.
  std::string_view prefix;
  std::vector<std::string_view> roots;
  std::vector<std::string_view> buffers;
  std::vector<Module> modules = {};
};

const Layout& layout_of(const ModelConfig& config) {
  static const Layout llama = {.prefix = "model.",
                               .roots = {"embed_tokens.", "layers.", "norm."},
                               .buffers = {"rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached"}};
  static const Layout gpt2 = {
      .prefix = "transformer.",
      .roots = {"wte.", "wpe.", "h.", "ln_f."},
      .buffers = {".attn.bias", ".attn.masked_bias"},
      .modules = {
          {"transformer.wte", {"model.embed_tokens"}},
          {"transformer.wpe", {"model.embed_positions"}},
          {"transformer.h.#.ln_1", {"model.layers.#.input_layernorm"}},
          {"transformer.h.#.attn.c_attn",
           {"model.layers.#.self_attn.q_proj", "model.layers.#.self_attn.k_proj", "model.layers.#.self_attn.v_proj"},
           true},
          {"transformer.h.#.attn.c_proj", {"model.layers.#.self_attn.o_proj"}, true},
          {"transformer.h.#.ln_2", {"model.layers.#.post_attention_layernorm"}},
          {"transformer.h.#.mlp.c_fc", {"model.layers.#.mlp.up_proj"}, true},
          {"transformer.h.#.mlp.c_proj", {"model.layers.#.mlp.down_proj"}, true},
          {"transformer.ln_f", {"model.norm"}},
      }};
  return config.backbone == Backbone::gpt2 ? gpt2 : llama;
}

// A weight's or a bias's name, split at its last dot.
class TensorName {
 public:
  explicit TensorName(const std::string& name) : name_(split_layer(name)) {
    for (const std::string_view ending : {".weight", ".bias"}) {
      if (name.ends_with(ending)) ending_ = ending;
    }
  }

  bool is_of(std::string_view module) const { return !ending_.empty() && name_.pattern == concat(module, ending_); }
  std::string in(std::string_view module) const { return with_layer(concat(module, ending_), name_.layer); }

 private:
  LayeredName name_;
  std::string_view ending_;
};

struct Place {
  const Module* module;
  size_t part;
  std::string name;
};

std::optional<Place> place_in_files(const std::string& name, const ModelConfig& config) {
  const TensorName parsed(name);
  for (const Module& module : layout_of(config).modules) {
    for (size_t part = 0; part < module.parts.size(); ++part) {
      if (parsed.is_of(module.parts[part])) return Place{&module, part, parsed.in(module.in_files)};
    }
  }
  return std::nullopt;
}

at::Tensor oriented(const at::Tensor& tensor, const Module& module) {
  return module.transposed && tensor.dim() == 2 ? tensor.t() : tensor;
}

NamedTensors split_parts(const std::string& name, const at::Tensor& tensor, const ModelConfig& config) {
  const TensorName parsed(name);
  for (const Module& module : layout_of(config).modules) {
    if (!parsed.is_of(module.in_files)) continue;
    const at::Tensor whole = oriented(tensor, module);
    const int64_t rows = whole.dim() > 0 ? whole.size(0) : 0;
    const bool splits = rows > 0 && rows % config.width == 0 && rows / config.width <= std::ssize(module.parts);
    NamedTensors parts;
    for (const at::Tensor& part : splits ? whole.split(config.width) : std::vector{whole}) {
      parts.emplace_back(parsed.in(module.parts[parts.size()]), part);
    }
    return parts;
  }
  return {{name, tensor}};
}

// A view, if the second's rows follow the first's in memory.
at::Tensor append_rows(const at::Tensor& first, const at::Tensor& second) {
  const bool follows = second.is_alias_of(first) && second.strides() == first.strides() &&
                       second.storage_offset() == first.storage_offset() + first.size(0) * first.stride(0);
  if (!follows) return at::cat({clone_stored(first), clone_stored(second)});
  std::vector<int64_t> shape = first.sizes().vec();
  shape[0] += second.size(0);
  return first.as_strided(shape, first.strides());
}

}  // namespace

StoredTensors from_file_layout(const std::map<std::string, at::Tensor>& in_files, const ModelConfig& config) {
  const Layout& layout = layout_of(config);
  StoredTensors tensors;
  for (const auto& named : in_files) {
    const std::string& name = named.first;
    const auto is_buffer = [&](std::string_view buffer) { return name.ends_with(buffer); };
    // A plugin may give its parameters any names.
    if (name.find("_plugin.") == std::string::npos && std::ranges::any_of(layout.buffers, is_buffer)) continue;
    const bool bare = std::ranges::any_of(layout.roots, [&](std::string_view root) { return name.starts_with(root); });
    for (const auto& part : split_parts(bare ? concat(layout.prefix, name) : name, named.second, config)) {
      require(tensors.insert(part).second, "the tensor ", name, " is stored twice, under two names");
    }
  }
  return tensors;
}

NamedTensors to_file_layout(const StoredTensors& tensors, const ModelConfig& config) {
  NamedTensors in_files;
  for (const TensorSpec& spec : tensor_table(config)) {
    const at::Tensor tensor = tensors.at(spec.name).detach();
    const std::optional<Place> place = place_in_files(spec.name, config);
    if (!place) {
      in_files.emplace_back(spec.name, tensor);
    } else if (place->part == 0) {
      in_files.emplace_back(place->name, oriented(tensor, *place->module));
    } else {
      at::Tensor& joined = in_files.back().second;
      joined = oriented(append_rows(oriented(joined, *place->module), tensor), *place->module);
    }
  }
  return in_files;
}

std::string name_in_files(const std::string& name, const ModelConfig& config) {
  const std::optional<Place> place = place_in_files(name, config);
  if (!place) return name;
  if (place->module->parts.size() == 1) return place->name;
  const std::string_view part = place->module->parts[place->part];
  return concat(part.substr(part.rfind('.') + 1), " in ", place->name);
}

std::string shape_in_files(const std::string& name, at::IntArrayRef shape, const ModelConfig& config) {
  const std::optional<Place> place = place_in_files(name, config);
  std::vector<int64_t> sizes = shape.vec();
  if (place && place->module->transposed && sizes.size() == 2) std::ranges::reverse(sizes);
  return concat(at::IntArrayRef(sizes));
}

}  // namespace depthroute
