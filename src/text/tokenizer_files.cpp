#include "text/tokenizer_files.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "text/companion_files.h"
#include "text/declared_tokens.h"
#include "text/tokenizer_json.h"
#include "text/vocab_and_merges.h"

namespace depthroute {
namespace {

constexpr std::array kUsualEndsOfText{"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"};

std::optional<std::string> end_of_text_spelling(const text::Components& components, const text::TokenizerFiles& files,
                                                const Path& folder) {
  std::string declared = text::named_special_tokens(files, folder).value("eos_token", "");
  if (components.find(declared)) return declared;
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
  Json config = text::parse_companion(files, text::kConfigFile, folder);
  if (config.contains("tokenizer_class")) return;
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  if (end && !config.contains("eos_token")) config["eos_token"] = *end;
  config.emplace("clean_up_tokenization_spaces", false);
  // transformers 4 would add token_type_ids, which `generate` refuses.
  config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  files[text::kConfigFile] = config.dump(2) + '\n';
}

// The settings of tokenizer_config.json that change the ids in transformers.
void apply_settings(const JsonFields& config, text::Components& components) {
  components.splits_special_tokens = config.get_or("split_special_tokens", false);
  const auto name = config.get_or<std::string>("tokenizer_class", "");
  const bool takes_prefix = name.starts_with("GPT2Tokenizer") || name.starts_with("GPTNeoXTokenizer");
  std::vector<text::PreTokenizer::Step>& steps = components.pre_tokenizer.steps;
  if (takes_prefix && config.get_or("add_prefix_space", false) && components.model.byte_level && steps.size() == 1) {
    steps.insert(steps.begin(), text::PreTokenizer::EnsurePrefix{.prefix = " "});
  }
}

// Of the added tokens after the first `own`, sets aside those that a vocabulary has no room for.
void set_aside_tokens(text::Components& components, size_t own, int64_t vocabulary) {
  std::vector<text::AddedToken>& tokens = components.added_tokens;
  const auto beyond = std::ranges::stable_partition(std::span(tokens).subspan(own),
                                                    [vocabulary](const auto& token) { return token.id < vocabulary; });
  components.unused_tokens.assign(beyond.begin(), beyond.end());
  tokens.resize(tokens.size() - beyond.size());
}

}  // namespace

Tokenizer text::tokenizer_from_files(TokenizerFiles files, const Path& path, int64_t vocabulary) {
  Components components = read_tokenizer_json(files.at(kTokenizerFile), path.string());
  const Json config = parse_companion(files, kConfigFile, path.parent_path());
  apply_settings({config, (path.parent_path() / kConfigFile).string()}, components);
  const size_t own_tokens = components.added_tokens.size();
  add_declared_tokens(files, path.parent_path(), components);
  set_aside_tokens(components, own_tokens, vocabulary);
  const std::optional<std::string> spelling = end_of_text_spelling(components, files, path.parent_path());
  const std::optional<Token> end = spelling ? components.find(*spelling) : std::nullopt;
  name_a_tokenizer_class(files, path.parent_path(), spelling);
  try {
    return Tokenizer(std::make_shared<const Tokenizer::Definition>(std::move(components), end, std::move(files)));
  } catch (const Error& error) {
    fail(path, ": ", error.what());
  }
}

Tokenizer Tokenizer::load(const Path& path) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  const Path file = is_folder ? path / text::kTokenizerFile : path;
  if (is_folder && !text::is_present(file)) {
    if (text::has_vocab_and_merges(path))
      return text::tokenizer_from_files(text::convert_vocab_and_merges(path), path / "vocab.json");
    for (const char* other : {"tokenizer.model", "tekken.json"}) {
      require(!text::is_present(path / other), path, " has no ", text::kTokenizerFile, ", only ", other, "; ",
              text::kHowToConvert);
    }
    fail(path, " has no ", text::kTokenizerFile);
  }
  text::TokenizerFiles files{{text::kTokenizerFile, read_text_file(file, text::kLargestTokenizerFile)}};
  // The neighbours of a file with another name may belong to another tokenizer.
  if (file.filename() == text::kTokenizerFile) files.merge(text::read_companions(file.parent_path()));
  return text::tokenizer_from_files(std::move(files), file);
}

std::optional<Tokenizer> Tokenizer::load_if_present(const Path& folder) {
  if (!text::is_present(folder / text::kTokenizerFile) && !text::has_vocab_and_merges(folder)) return std::nullopt;
  return load(folder);
}

Tokenizer Tokenizer::within(int64_t vocabulary) const {
  return size() <= vocabulary ? *this
                              : text::tokenizer_from_files(definition_->files, text::kTokenizerFile, vocabulary);
}

void Tokenizer::save(const Path& folder) const {
  for (const auto& [name, contents] : definition_->files) {
    const Path file = folder / name;
    std::error_code error;
    std::filesystem::create_directories(file.parent_path(), error);
    require(!error, "cannot create ", file.parent_path(), ": ", error.message());
    write_file_atomically(file, contents);
  }
}

}  // namespace depthroute
