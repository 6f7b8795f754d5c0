#include "checkpoint/model_folder.h"

#include <cstring>

#include "checkpoint/layered_names.h"
#include "checkpoint/safetensors.h"
#include "model/presets.h"
#include "support/scratch.h"

namespace depthroute {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kNorm = "model.norm.weight";

Model make_model(std::string_view variant, const Placement& placement = {}, Backbone backbone = Backbone::qwen3) {
  ModelConfig config = find_preset("tiny").model;
  config.backbone = backbone;
  config.kv_heads = config.heads;
  config.layers = 2;
  config.width = config.ffn = 16;
  config.head_width = 4;
  config.vocab = 19;
  config.variant = Variant::parse(variant);
  Model model(config, placement);
  model.initialize(1);
  return model;
}

void expect_equal(const Model& loaded, const Model& original) {
  EXPECT_EQ(config_to_json(loaded.config()), config_to_json(original.config()));
  for (const Parameter& parameter : original.weights().parameters()) {
    EXPECT_TRUE(loaded.weights()[parameter.spec.name].equal(parameter.value)) << parameter.spec.name;
  }
}

// Starts with a tied baseline saved in `folder`.
class ModelFolder : public ::testing::Test {
 protected:
  ModelFolder() {
    std::filesystem::create_directory(folder);
    save_model(folder, original, std::nullopt);
    tensors = read_safetensors(weights);
  }

  Model load(const std::optional<Variant>& variant = std::nullopt, const Placement& placement = {}) const {
    return load_model(folder, read_model_config(folder, variant), placement);
  }

  void store_tensors() const { write_safetensors(weights, {tensors.begin(), tensors.end()}); }

  // Puts the final norm in a shard that the index calls `name`, and the rest in another.
  void shard(const std::string& name, const Path& file) {
    Json map = {{kNorm, name}};
    write_safetensors(file, {{kNorm, tensors.at(kNorm)}});
    NamedTensors rest(tensors.begin(), tensors.end());
    std::erase_if(rest, [](const auto& named) { return named.first == kNorm; });
    for (const auto& named : rest) map[named.first] = "rest.safetensors";
    write_safetensors(folder / "rest.safetensors", rest);
    write_json_file(folder / "model.safetensors.index.json", {{"weight_map", map}});
    std::filesystem::remove(weights);
  }

  testing::Scratch scratch;
  Path folder = scratch / "my modèl";
  Path weights = folder / "model.safetensors";
  Model original = make_model("baseline");
  std::map<std::string, at::Tensor> tensors;
};

TEST_F(ModelFolder, RoundTripsInEitherType) {
  for (const Placement& placement : {Placement{.trainable = true}, Placement{.dtype = at::kBFloat16}}) {
    const Model model = make_model("delta:null=true,gate=true+resformer-learnable", placement);
    save_model(folder, model, std::nullopt);
    expect_equal(load(std::nullopt, placement), model);
    EXPECT_EQ(read_json_file(folder / "config.json")["dtype"], placement.trainable ? "float32" : "bfloat16");
  }
}

// Starts with a GPT-2 baseline instead, in which no two elements are equal.
class Gpt2Folder : public ModelFolder {
 protected:
  Gpt2Folder() { save("baseline"); }

  void save(std::string_view variant) {
    original = make_model(variant, {}, Backbone::gpt2);
    for (const Parameter& parameter : original.weights().parameters()) {
      initialize({{parameter.spec.name, parameter.spec.shape, TensorRole::backbone}, parameter.value}, 2, 1);
    }
    save_model(folder, original, std::nullopt);
    tensors = read_safetensors(weights);
  }
};

TEST_F(Gpt2Folder, TheJointProjectionHoldsWhatALayerHas) {
  for (const auto& [variant, columns] : {std::pair{"baseline", 48}, {"delta+svformer", 32}, {"cla", 16}}) {
    save(variant);
    EXPECT_THAT(tensors.at("transformer.h.0.attn.c_attn.weight").sizes().vec(), ElementsAre(16, 48));
    EXPECT_THAT(tensors.at("transformer.h.1.attn.c_attn.weight").sizes().vec(), ElementsAre(16, columns));
    EXPECT_EQ(tensors.contains("model.layers.1.mlp_res_proj.weight"), columns == 32);
    expect_equal(load(), original);
  }
  EXPECT_THAT([&] { load(Variant{}); }, fails_with("k_proj in transformer.h.1.attn.c_attn.weight"));
}

TEST_F(Gpt2Folder, LoadsAsOpenAiPublishedIt) {
  NamedTensors bare = {{"h.0.attn.bias", tensors.begin()->second.gt(0)},
                       {"h.0.attn.masked_bias", tensors.begin()->second[0]}};
  for (const auto& [name, tensor] : tensors) bare.emplace_back(name.substr(name.find('.') + 1), tensor);
  write_safetensors(weights, bare);
  // One more byte of header leaves no tensor aligned.
  std::string file = read_file(weights, 1'000'000);
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  file.insert(sizeof length + length++, " ");
  std::memcpy(file.data(), &length, sizeof length);
  write_file_atomically(weights, file);

  CaptureStderr();
  expect_equal(load(), original);
  EXPECT_EQ(GetCapturedStderr(), "");

  const ModelConfig svformer = read_model_config(folder, Variant::parse("svformer"));
  const StoredTensors stored = read_stored_tensors(folder, svformer);
  CaptureStderr();
  const Model direct = load_model(folder, stored, svformer, {});
  EXPECT_THAT(GetCapturedStderr(), HasSubstr("does not use 2 tensors (v_proj in transformer.h.1.attn.c_attn.bias, "));
  save_model(folder, stored, svformer, std::nullopt);
  expect_equal(load(), direct);
}

TEST_F(Gpt2Folder, ErrorsUseTheFilesNamesAndShapes) {
  at::Tensor& matrix = tensors.at("transformer.h.1.mlp.c_fc.weight");
  matrix = matrix.narrow(1, 0, 3);
  store_tensors();
  EXPECT_THAT([&] { load(); }, fails_with("transformer.h.1.mlp.c_fc.weight is [16, 3] instead of [16, 16]"));
  tensors["ln_f.bias"] = tensors.at("transformer.ln_f.bias");
  store_tensors();
  EXPECT_THAT([&] { load(); }, fails_with("ln_f.bias is stored twice"));
}

TEST(LayeredNames, AListNamesEveryTensor) {
  EXPECT_EQ(list_tensors({"h.10.ln_1", "h.0.ln_1", "wte", "h.2.ln_1", "h.1.ln_1", "h.4.ln_2"}),
            "6 tensors (h.{0-2,10}.ln_1, h.4.ln_2, wte)");
}

TEST_F(ModelFolder, ATiedMatrixMayHaveEitherNameOrBoth) {
  tensors["lm_head.weight"] = tensors.at(kEmbedding);
  store_tensors();
  expect_equal(load(), original);
  tensors.erase(kEmbedding);
  store_tensors();
  expect_equal(load(), original);
}

TEST_F(ModelFolder, ATiedHeadMustEqualTheEmbedding) {
  tensors["lm_head.weight"] = tensors.at(kEmbedding).neg();
  store_tensors();
  EXPECT_THAT([&] { load(); }, fails_with("set tie_word_embeddings to false"));
}

TEST_F(ModelFolder, AnEmptyTiedHeadOfEndlessRowsIsRefusedAtOnce) {
  tensors["lm_head.weight"] = tensors.at(kEmbedding) = tensors.at(kNorm).new_empty({int64_t{1} << 50U, 0});
  store_tensors();
  EXPECT_THAT([&] { load(); }, fails_with("instead of [19, 16]"));
}

TEST_F(ModelFolder, FollowsAShardIndexThroughLinks) {
  shard("norm.safetensors", scratch / "blob");
  EXPECT_THAT([&] { load(); }, fails_with("norm.safetensors"));
  std::filesystem::create_symlink("../blob", folder / "norm.safetensors");
  expect_equal(load(), original);
}

TEST_F(ModelFolder, AShardIndexCannotLeaveItsFolder) {
  for (const std::string& name : {std::string("../blob"), std::string("a/../../blob"), (scratch / "blob").string()}) {
    shard(name, scratch / "blob");
    EXPECT_THAT([&] { load(); }, fails_with("must be in a file inside the folder"));
  }
}

TEST_F(ModelFolder, AShardMustHoldWhatTheIndexSays) {
  shard("rest.safetensors", scratch / "blob");
  EXPECT_THAT([&] { load(); }, fails_with("rest.safetensors lacks the tensor 'model.norm.weight'"));
}

TEST_F(ModelFolder, ListsMissingMisshapenAndIntegerTensors) {
  const at::Tensor norm = tensors.extract(kNorm).mapped();
  store_tensors();
  EXPECT_THAT([&] { load(); }, fails_with("lacks 1 tensor (model.norm.weight)"));
  tensors[kNorm] = norm.narrow(0, 0, 1);
  store_tensors();
  EXPECT_THAT([&] { load(); }, fails_with("model.norm.weight is [1] instead of [16]"));
  tensors[kNorm] = norm.to(at::kChar);
  store_tensors();
  EXPECT_THAT([&] { load(); }, fails_with("quantized"));
}

TEST_F(ModelFolder, WarnsOfUnusedTensorsButNotOfRopeBuffers) {
  tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = tensors.at(kNorm);
  store_tensors();
  CaptureStderr();
  load(Variant::parse("svformer"));
  EXPECT_THAT(GetCapturedStderr(), HasSubstr("does not use 1 tensor (model.layers.1.self_attn.v_proj.weight)"));
}

TEST_F(ModelFolder, MissingPathwayTensorsPointToConvert) {
  EXPECT_THAT([&] { load(Variant::parse("delta"), {.trainable = true}); }, fails_with("depthroute convert"));
}

TEST_F(ModelFolder, TheGenerationConfigNamesTheEndOfText) {
  write_json_file(folder / "generation_config.json", {{"eos_token_id", {3, 4}}});
  EXPECT_THAT(read_model_config(folder, std::nullopt).eos_tokens, ElementsAre(3, 4));
}

TEST_F(ModelFolder, ATrainersStateIsNotTakenForPickledWeights) {
  scratch.write("adapter/rng_state.pth", "PK");
  const Path weights = scratch.write("adapter/adapter_model.safetensors", "");
  EXPECT_THAT([&] { read_model_config(weights.parent_path(), std::nullopt); }, fails_with("has no config.json"));
}

TEST_F(ModelFolder, APickleIsRefusedWithHowToConvertItHoweverItIsNamed) {
  const Path pickle = scratch.write("out/ckpt.pt", "PK");
  for (const Path& path : {pickle, pickle.parent_path()}) {
    EXPECT_THAT([&] { read_model_config(path, std::nullopt); },
                ::testing::AllOf(fails_with("ckpt.pt is a pickle"), fails_with("save_pretrained")));
  }
}

TEST_F(ModelFolder, SaysWhatIsWrongWithAPath) {
  EXPECT_THAT([&] { read_model_config(scratch / "absent", std::nullopt); }, fails_with("no such model folder"));
  EXPECT_THAT([&] { read_model_config(weights, std::nullopt); }, fails_with("name the model's folder"));
  EXPECT_THAT([&] { read_model_config(scratch.path(), std::nullopt); }, fails_with("has no config.json"));
  std::filesystem::rename(weights, folder / "pytorch_model.bin");
  EXPECT_THAT([&] { load(); }, ::testing::AllOf(fails_with("pickle"), fails_with("save_pretrained")));
  std::filesystem::remove(folder / "pytorch_model.bin");
  EXPECT_THAT([&] { load(); }, fails_with("holds no weights"));
}

}  // namespace
}  // namespace depthroute
