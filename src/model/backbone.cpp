#include "model/backbone.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr std::array<BackboneTraits, 5> kBackbones = {{
    {.backbone = Backbone::llama, .name = "llama", .architecture = "LlamaForCausalLM"},
    {.backbone = Backbone::qwen2,
     .name = "qwen2",
     .architecture = "Qwen2ForCausalLM",
     .qkv_bias = Bias::always,
     .output_bias = Bias::never,
     .mlp_bias = Bias::never},
    {.backbone = Backbone::qwen3,
     .name = "qwen3",
     .architecture = "Qwen3ForCausalLM",
     .qk_norm = true,
     .mlp_bias = Bias::never},
    {.backbone = Backbone::gpt2,
     .name = "gpt2",
     .architecture = "GPT2LMHeadModel",
     .learned_positions = true,
     .layer_norm = true,
     .gated_mlp = false,
     .free_heads = false,
     .qkv_bias = Bias::always,
     .output_bias = Bias::always,
     .mlp_bias = Bias::always,
     .damped_outputs = true},
    {.backbone = Backbone::mistral,
     .name = "mistral",
     .architecture = "MistralForCausalLM",
     .qkv_bias = Bias::never,
     .output_bias = Bias::never,
     .mlp_bias = Bias::never},
}};

}  // namespace

const BackboneTraits& traits_of(Backbone backbone) {
  return *std::ranges::find(kBackbones, backbone, &BackboneTraits::backbone);
}

std::string backbone_name(Backbone backbone) { return traits_of(backbone).name; }

std::vector<std::string> backbone_names() {
  std::vector<std::string> names(kBackbones.size());
  std::ranges::transform(kBackbones, names.begin(), &BackboneTraits::name);
  return names;
}

Backbone parse_backbone(std::string_view name) {
  for (const BackboneTraits& traits : kBackbones) {
    if (traits.name == name) return traits.backbone;
  }
  const std::vector<std::string> names = backbone_names();
  fail("unknown backbone '", name, "'; ", suggest(name, names), " (backbones: ", join(names, ", "), ")");
}

}  // namespace depthroute
