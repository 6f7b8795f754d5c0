#include "checkpoint/companions.h"

#include <span>
#include <vector>

#include "base/model_files.h"
#include "checkpoint/config_json.h"

namespace depthroute {

Companions::Companions(const Path& folder) : config_(read_json_file(folder / kModelConfigFile)) {
  constexpr size_t kLargestFile = size_t{256} << 20U;
  using Patterns = std::span<const char* const>;
  for (const Patterns patterns :
       {Patterns(kVocabularyFiles), Patterns(kTokenizerCompanions), Patterns(kOtherCompanions)}) {
    // The contents, since the Hub's cache holds links, and read-only ones.
    for (const Path& name : matching_files(folder, patterns)) files_[name] = read_file(folder / name, kLargestFile);
  }
}

Json Companions::write(const Path& folder, const ModelConfig& config) const {
  for (const auto& [name, contents] : files_) {
    std::filesystem::create_directories((folder / name).parent_path());
    write_file_atomically(folder / name, contents);
  }
  Json json = config_to_json(config, config_);
  if (!files_.contains(kGenerationConfigFile)) return json;

  // Where there is this file, transformers stops only at the tokens that it names.
  Json generation = read_json_file(folder / kGenerationConfigFile);
  if (read_eos_tokens(JsonFields(generation, kGenerationConfigFile)) == config.eos_tokens) {
    json["eos_token_id"] = config_.value("eos_token_id", Json());
  } else if (config_.value("eos_token_id", Json()) != json["eos_token_id"] || generation.contains("eos_token_id")) {
    generation["eos_token_id"] = json["eos_token_id"];
    write_json_file(folder / kGenerationConfigFile, generation);
  }
  return json;
}

}  // namespace depthroute
