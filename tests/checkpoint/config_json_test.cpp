#include "checkpoint/config_json.h"

#include <cmath>
#include <map>

#include "model/tensor_table.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;

// A Llama config, with the keys of `changes` set.
ModelConfig read(std::string_view changes) {
  Json json = Json::parse(R"({"model_type": "llama", "num_hidden_layers": 6, "hidden_size": 32, "vocab_size": 61,
                              "num_attention_heads": 4, "intermediate_size": 40})");
  json.update(Json::parse(concat("{", changes, "}")));
  return config_from_json(json, "config.json");
}

std::string authors_variant(std::string_view changes) {
  return read(concat(R"("model_type": "qwen3_attnres", )", changes)).variant.short_name();
}

TEST(ConfigJson, AbsentKeysTakeTheDefaultsOfTransformers) {
  const ModelConfig llama = read("");
  EXPECT_EQ(llama.kv_heads, 4);
  EXPECT_EQ(llama.head_width, 8);
  EXPECT_FALSE(llama.tied);
  EXPECT_EQ(llama.rope.theta, 10000);
  EXPECT_EQ(read(R"("model_type": "qwen3")").head_width, 128);
  EXPECT_EQ(read(R"("model_type": "qwen2")").head_width, 8);
  const ModelConfig gpt2 = config_from_json({{"model_type", "gpt2"}}, "config.json");
  EXPECT_EQ(count_parameters(gpt2), 124'439'808);
  EXPECT_EQ(gpt2.eps, 1e-5);
  EXPECT_EQ(read(R"("head_dim": 12)").head_width, 12);
  EXPECT_EQ(read(R"("head_dim": null, "num_key_value_heads": null, "rope_scaling": null)").head_width, 8);
}

TEST(ConfigJson, BothRopeLayoutsMeanTheSame) {
  const ModelConfig four = read(R"("rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2})");
  const ModelConfig five = read(R"("rope_parameters": {"rope_theta": 500, "rope_type": "linear", "factor": 2})");
  const ModelConfig mixed = read(R"("rope_parameters": {"rope_theta": 500, "rope_type": "default"},
                                    "rope_scaling": {"rope_type": "linear", "factor": 2})");
  EXPECT_EQ(four.rope.scaling, RopeScaling::linear);
  EXPECT_EQ(four.rope.theta, 500);
  EXPECT_EQ(config_to_json(five), config_to_json(four));
  EXPECT_EQ(config_to_json(mixed), config_to_json(four));
}

TEST(ConfigJson, YarnDerivesWhatIsNotGiven) {
  const RopeConfig rope = read(R"("max_position_embeddings": 256,
      "rope_scaling": {"rope_type": "yarn", "factor": null, "original_max_position_embeddings": 64})")
                              .rope;
  EXPECT_EQ(rope.factor, 4);
  EXPECT_DOUBLE_EQ(rope.attention_factor, 1 + 0.1 * std::log(4));
}

TEST(ConfigJson, EndOfTextIsANumberOrAList) {
  EXPECT_THAT(read(R"("eos_token_id": 2)").eos_tokens, ElementsAre(2));
  EXPECT_THAT(read(R"("eos_token_id": [2, 7.0])").eos_tokens, ElementsAre(2, 7));
  EXPECT_THAT(read(R"("eos_token_id": null)").eos_tokens, ElementsAre());
}

TEST(ConfigJson, EitherLayoutOfWhatIsWrittenReadsBack) {
  for (const char* changes :
       {R"("bos_token_id": 1, "eos_token_id": [2, 3], "tie_word_embeddings": true, "rms_norm_eps": 1e-5)",
        R"("model_type": "qwen3_attnres", "attnres_mode": "delta_block", "head_dim": 6)",
        R"("model_type": "gpt2", "n_inner": 50, "n_positions": 9)", R"("attention_bias": true, "mlp_bias": true)",
        R"("rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 2, "high_freq_factor": 5})",
        R"("rope_scaling": {"rope_type": "yarn", "factor": 8, "beta_fast": 16, "truncate": false})"}) {
    const Json written = config_to_json(read(changes));
    Json four = written;
    four.erase("rope_parameters");
    Json five = written;
    five.erase("rope_theta");
    five.erase("rope_scaling");
    EXPECT_EQ(config_to_json(config_from_json(four, "four")), written);
    EXPECT_EQ(config_to_json(config_from_json(five, "five")), written);
  }
}

TEST(ConfigJson, OnlyABaselineLooksLikeAStockModel) {
  ModelConfig config = read("");
  EXPECT_EQ(config_to_json(config)["model_type"], "llama");
  config.variant = Variant::parse("delta");
  const Json json = config_to_json(config);
  EXPECT_EQ(json["model_type"], "depthroute");
  EXPECT_EQ(json["format_version"], 1);
  EXPECT_EQ(json["backbone"], "llama");
  EXPECT_EQ(json["variant"], config.variant.full_name());
  EXPECT_FALSE(json.contains("architectures"));
}

TEST(ConfigJson, TheDeltaAuthorsSettingsNameAVariant) {
  EXPECT_EQ(authors_variant(R"("attnres_mode": "delta", "attnres_num_blocks": 3)"), "delta");
  EXPECT_EQ(authors_variant(R"("attnres_mode": "full", "attnres_use_null_source": true)"), "attnres-full");
  EXPECT_EQ(authors_variant(R"("attnres_num_blocks": 3)"), "attnres:blocks=3");
  EXPECT_EQ(authors_variant(R"("attnres_mode": "delta_block", "attnres_use_null_source": true,
                               "attnres_gate_type": "learnable_alpha")"),
            "delta-block-published:blocks=8,null=true,gate=true");
}

TEST(ConfigJson, ASlidingWindowCountsOnlyWhenEnabled) {
  EXPECT_FALSE(read(R"("sliding_window": 8, "use_sliding_window": false, "max_window_layers": 0)").window);
  EXPECT_FALSE(read(R"("sliding_window": 8, "use_sliding_window": true, "max_window_layers": 6)").window);
  EXPECT_FALSE(read(R"("sliding_window": null, "use_sliding_window": true, "max_window_layers": 0)").window);
  EXPECT_EQ(read(R"("sliding_window": 8, "use_sliding_window": true, "max_window_layers": 5)").usable_positions(), 8);
  EXPECT_EQ(read(R"("model_type": "mistral", "num_key_value_heads": 2)").usable_positions(), 4096);
}

TEST(ConfigJson, RefusesByNameWhatItCannotCompute) {
  const std::map<std::string, std::string> refusals = {
      {R"("model_type": "gemma")", "config.json: model_type 'gemma' is not supported"},
      {R"("transformers_weights": "other.safetensors")", "transformers_weights"},
      {R"("model_type": "gpt2", "activation_function": "gelu")", "activation_function 'gelu'"},
      {R"("model_type": "gpt2", "add_cross_attention": true)", "add_cross_attention"},
      {R"("model_type": "gpt2", "pruned_heads": {"0": [1]})", "pruned_heads"},
      {R"("model_type": "gpt2", "num_attention_heads": 5)", "5 heads share evenly"},
      {R"("hidden_act": "gelu")", "hidden_act 'gelu'"},
      {R"("is_causal": false)", "is_causal"},

      {R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
      {R"("quantization_config": {"bits": 4})", "quantization_config"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "full_attention"},
      {R"("rope_scaling": {"type": "longrope", "factor": 2})", "rope_type 'longrope'"},
      {R"("rope_scaling": {"type": "linear"})", "'factor' is missing"},
      {R"("rope_scaling": {"type": "yarn", "original_max_position_embeddings": 0})", "config.json: RoPE"},
      {R"("model_type": "qwen3_attnres", "attnres_mode": "delta_v")", "attnres_mode 'delta_v'"},
      {R"("model_type": "qwen3_attnres", "attnres_gate_type": "sigmoid_scalar")", "'sigmoid_scalar'"},
      {R"("model_type": "qwen3_attnres", "attnres_gate_type": "learnable_alpha")", "with attnres_mode 'block'"},
      {R"("model_type": "depthroute", "format_version": 2)", "format_version 2 is newer"},
      {R"("model_type": "depthroute", "format_version": 1, "backbone": "llama", "variant": "x")",
       "config.json: variant 'x'"},
      {R"("num_attention_heads": 0)", "config.json: the number of heads"},
      {R"("hidden_size": "32")", "hidden_size"},
      {R"("eos_token_id": ["end"])", "eos_token_id"}};
  for (const auto& refusal : refusals) EXPECT_THAT([&] { read(refusal.first); }, fails_with(refusal.second));
}

}  // namespace
}  // namespace depthroute
