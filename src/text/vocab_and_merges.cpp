#include "text/vocab_and_merges.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/companion_files.h"
#include "text/tokenizer_files.h"

namespace depthroute::text {
namespace {

constexpr const char* kVocabFile = "vocab.json";
constexpr const char* kMergesFile = "merges.txt";
constexpr const char* kQwenSplit =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Where the config names no class, the model's type does.
std::string class_of(const JsonFields& config, const Path& folder) {
  if (config.has("tokenizer_class")) return config.get<std::string>("tokenizer_class");
  const Path file = folder / "config.json";
  const Json json = is_present(file) ? read_json_file(file) : Json::object();
  const JsonFields model(json, file.string());
  const auto type = model.get_or("backbone", model.get_or<std::string>("model_type", "gpt2"));
  if (type == "gpt2") return "GPT2Tokenizer";
  return type == "qwen2" || type == "qwen3" ? "Qwen2Tokenizer" : "that of " + type;
}

Json read_merges_file(const Path& file) {
  std::string text = read_text_file(file, kLargestTokenizerFile);
  require(!text.empty(), file, " is empty");
  std::ranges::replace(text, '\r', '\n');
  Json merges = Json::array();
  for (const std::string& line : split(text, '\n')) {
    if (!trim(line).empty() && !line.starts_with("#version")) merges.push_back(trim(line));
  }
  return merges;
}

Json byte_level_step(bool adds_space, bool splits) {
  return {{"type", "ByteLevel"}, {"add_prefix_space", adds_space}, {"trim_offsets", true}, {"use_regex", splits}};
}

// What add_bos_token and add_eos_token ask for.
Json post_processor_of(const JsonFields& config, const TokenizerFiles& files, const Path& folder) {
  const auto piece = [](const char* kind, const std::string& id) { return Json{{kind, {{"id", id}, {"type_id", 0}}}}; };
  Json single = Json::array({piece("Sequence", "A")});
  Json special = Json::object();
  for (const std::string role : {"bos_token", "eos_token"}) {
    const std::string spelling = named_special_tokens(files, folder).value(role, "");
    if (spelling.empty() || !config.get_or("add_" + role, false)) continue;
    const std::vector<Token> ids = tokenizer_from_files(files, folder / kVocabFile).encode(spelling);
    special[spelling] = {{"id", spelling}, {"ids", ids}, {"tokens", Json::array({spelling})}};
    single.insert(role == "bos_token" ? single.begin() : single.end(), piece("SpecialToken", spelling));
  }
  if (special.empty()) return nullptr;
  Json pair = single;
  pair.push_back(piece("Sequence", "B"));
  return {{"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", special}};
}

}  // namespace

bool has_vocab_and_merges(const Path& folder) {
  return is_present(folder / kVocabFile) && is_present(folder / kMergesFile);
}

TokenizerFiles convert_vocab_and_merges(const Path& folder) {
  TokenizerFiles files = read_companions(folder);
  Json settings = parse_companion(files, kConfigFile, folder);
  const JsonFields config(settings, (folder / kConfigFile).string());
  const std::string name = class_of(config, folder);
  const bool is_qwen = name.starts_with("Qwen2Tokenizer");
  require(is_qwen || name.starts_with("GPT2Tokenizer"), folder, " has no ", kTokenizerFile, ", and ", kVocabFile,
          " with ", kMergesFile, " is read only for GPT2Tokenizer and Qwen2Tokenizer, not ", name, "; ", kHowToConvert);
  // The classes' defaults.
  settings.emplace("tokenizer_class", name);
  for (const char* role : {"eos_token", "unk_token", is_qwen ? "pad_token" : "bos_token"}) {
    settings.emplace(role, "<|endoftext|>");
  }
  files[kConfigFile] = settings.dump(2) + '\n';

  Json json = {{"version", "1.0"}, {"added_tokens", Json::array()}, {"decoder", byte_level_step(true, true)}};
  json["pre_tokenizer"] = byte_level_step(config.get_or("add_prefix_space", false), !is_qwen);
  if (is_qwen) {
    const Json words = {
        {"type", "Split"}, {"pattern", {{"Regex", kQwenSplit}}}, {"behavior", "Isolated"}, {"invert", false}};
    json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", Json::array({words, json["pre_tokenizer"]})}};
    json["normalizer"] = {{"type", "NFC"}};
  }
  json["model"] = {{"type", "BPE"},
                   {"vocab", read_json_file(folder / kVocabFile)},
                   {"merges", read_merges_file(folder / kMergesFile)}};
  files[kTokenizerFile] = json.dump();
  json["post_processor"] = post_processor_of(config, files, folder);
  files[kTokenizerFile] = json.dump() + '\n';
  return files;
}

}  // namespace depthroute::text
