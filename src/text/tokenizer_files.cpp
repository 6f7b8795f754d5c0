#include "text/tokenizer_files.h"

#include <array>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer_json.h"

namespace depthroute {
namespace {

constexpr size_t kLargestFile = size_t{256} << 20U;
constexpr const char* kConfigFile = "tokenizer_config.json";
constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
// What transformers reads beside tokenizer.json.
constexpr std::array kCompanionFiles{kConfigFile, kSpecialTokensFile, "added_tokens.json", "chat_template.jinja"};
constexpr std::array kUsualEndsOfText{"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"};

// A broken link counts, so that reading it reports what is wrong.
bool is_present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

Json parse_companion(const text::TokenizerFiles& files, const char* name, const Path& folder) {
  const auto file = files.find(name);
  if (file == files.end()) return Json::object();
  Json settings = parse_json(file->second, (folder / name).string());
  require(settings.is_object(), folder / name, ": expected a JSON object");
  return settings;
}

// transformers writes a special token either as a string or as an object with its flags.
std::optional<std::string> declared_end_of_text(const text::TokenizerFiles& files, const Path& folder) {
  for (const char* name : {kConfigFile, kSpecialTokensFile}) {
    const Json settings = parse_companion(files, name, folder);
    const JsonFields fields(settings, (folder / name).string());
    if (!fields.has("eos_token")) continue;
    if (fields.raw("eos_token").is_object()) return fields.object("eos_token").get<std::string>("content");
    return fields.get<std::string>("eos_token");
  }
  return std::nullopt;
}

std::optional<std::string> end_of_text_spelling(const text::Components& components, const text::TokenizerFiles& files,
                                                const Path& folder) {
  if (auto declared = declared_end_of_text(files, folder); declared && components.find(*declared)) return declared;
  // Added tokens come first: "</s>" may also be an ordinary piece of HTML.
  for (const char* usual : kUsualEndsOfText) {
    for (const text::AddedToken& token : components.added_tokens) {
      if (token.content == usual) return usual;
    }
  }
  return std::nullopt;
}

// Without a class, AutoTokenizer guesses from the model's type, and may then override what tokenizer.json says.
void name_a_tokenizer_class(text::TokenizerFiles& files, const Path& folder, const std::optional<std::string>& end) {
  Json config = parse_companion(files, kConfigFile, folder);
  if (config.contains("tokenizer_class")) return;
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  if (end && !config.contains("eos_token")) config["eos_token"] = *end;
  config.emplace("clean_up_tokenization_spaces", false);
  files[kConfigFile] = config.dump(2) + '\n';
}

}  // namespace

Tokenizer text::tokenizer_from_files(TokenizerFiles files, const Path& path) {
  Components components = read_tokenizer_json(files.at(kTokenizerFile), path.string());
  const std::optional<std::string> spelling = end_of_text_spelling(components, files, path.parent_path());
  const std::optional<Token> end = spelling ? components.find(*spelling) : std::nullopt;
  name_a_tokenizer_class(files, path.parent_path(), spelling);
  return Tokenizer(std::make_shared<const Tokenizer::Definition>(std::move(components), end, std::move(files)));
}

Tokenizer Tokenizer::load(const Path& path) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  const Path file = is_folder ? path / text::kTokenizerFile : path;
  require(!is_folder || is_present(file), path, " has no ", text::kTokenizerFile);
  text::TokenizerFiles files;
  files[text::kTokenizerFile] = read_text_file(file, kLargestFile);
  // The neighbours of a file with another name may belong to another tokenizer.
  if (file.filename() == text::kTokenizerFile) {
    for (const char* name : kCompanionFiles) {
      const Path companion = file.parent_path() / name;
      if (is_present(companion)) files[name] = read_text_file(companion, kLargestFile);
    }
  }
  return text::tokenizer_from_files(std::move(files), file);
}

std::optional<Tokenizer> Tokenizer::load_if_present(const Path& folder) {
  if (!is_present(folder / text::kTokenizerFile)) return std::nullopt;
  return load(folder);
}

void Tokenizer::save(const Path& folder) const {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  require(!error, "cannot create ", folder, ": ", error.message());
  for (const auto& [name, contents] : definition_->files) write_file_atomically(folder / name, contents);
}

}  // namespace depthroute
