#include "text/companion_files.h"

#include <array>

#include "base/error.h"
#include "base/model_files.h"

namespace depthroute::text {
namespace {

constexpr size_t kLargestCompanion = 64'000'000;
constexpr size_t kMostNamedTokens = 1024;
constexpr const char* kTemplateFile = "chat_template.jinja";

// transformers writes a special token either as a string or as an object with its flags.
void collect_special_tokens(const Json& settings, const std::string& origin, Json& tokens) {
  const JsonFields fields(settings, origin);
  for (const auto& [name, value] : settings.items()) {
    if (name == "extra_special_tokens" && value.is_object()) collect_special_tokens(value, origin, tokens);
    if (!name.ends_with("_token") || !(value.is_string() || value.is_object())) continue;
    tokens[name] = value.is_object() ? fields.object(name).get<std::string>("content") : fields.get<std::string>(name);
    require(tokens.size() <= kMostNamedTokens, origin, " names more than ", kMostNamedTokens, " special tokens");
  }
}

}  // namespace

bool is_present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

TokenizerFiles read_companions(const Path& folder) {
  TokenizerFiles files;
  for (const Path& name : matching_files(folder, kTokenizerCompanions)) {
    files[name.string()] = read_text_file(folder / name, kLargestCompanion);
  }
  return files;
}

Json parse_companion(const TokenizerFiles& files, const char* name, const Path& folder) {
  const auto file = files.find(name);
  if (file == files.end()) return Json::object();
  Json settings = parse_json(file->second, (folder / name).string());
  require(settings.is_object(), folder / name, ": expected a JSON object");
  return settings;
}

Json named_special_tokens(const TokenizerFiles& files, const Path& folder) {
  // As in transformers, the map overrides only a config that is too old to list the added tokens.
  const bool config_wins = parse_companion(files, kConfigFile, folder).contains("added_tokens_decoder");
  const auto order =
      config_wins ? std::array{kSpecialTokensFile, kConfigFile} : std::array{kConfigFile, kSpecialTokensFile};
  Json tokens = Json::object();
  for (const char* name : order) {
    collect_special_tokens(parse_companion(files, name, folder), (folder / name).string(), tokens);
  }
  return tokens;
}

std::string default_chat_template(const TokenizerFiles& files) {
  if (files.contains(kTemplateFile)) return files.at(kTemplateFile);
  const Json config = parse_companion(files, kConfigFile);
  const JsonFields fields(config, kConfigFile);
  require(fields.has("chat_template"), "the model has no chat template, neither as ", kTemplateFile, " nor in ",
          kConfigFile, "; a base model takes its prompt without --chat");
  const Json& templates = fields.raw("chat_template");
  if (templates.is_object()) return fields.object("chat_template").get<std::string>("default");
  if (!templates.is_array()) return fields.get<std::string>("chat_template");
  for (const Json& entry : templates) {
    const JsonFields named(entry, concat(kConfigFile, ": chat_template"));
    if (named.get<std::string>("name") == "default") return named.get<std::string>("template");
  }
  fail(kConfigFile, ": no chat template is named 'default'; save the one to use as ", kTemplateFile);
}

}  // namespace depthroute::text
