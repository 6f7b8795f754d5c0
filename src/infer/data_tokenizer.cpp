#include "infer/data_tokenizer.h"

#include "base/error.h"
#include "base/model_files.h"

namespace depthroute {

bool has_tokenizer_files(const Path& model) { return !matching_files(model, kVocabularyFiles).empty(); }

void require_models_tokens(const TokenSequence& tokens, std::optional<Tokenizer> of_data, const Path& model,
                           const std::optional<Tokenizer>& of_model, bool trusted) {
  if (!has_tokenizer_files(model) || (trusted && !(of_data && of_model))) return;
  const Path data = tokens.name();
  if (!of_model) {
    fail("the tokenizer of ", model, " cannot be read, so ", data,
         " cannot be checked against it; if it was made with that tokenizer, give --trust-tokens");
  }
  // A lone file goes by its folder.
  if (!of_data && !std::filesystem::is_directory(data)) of_data = Tokenizer::load_if_present(data.parent_path());
  if (!of_data) {
    fail(data, " names no tokenizer, so its ids may not be those of ", model,
         "; if it was made with the model's tokenizer, give --trust-tokens, or else prepare the text with --tokenizer ",
         model);
  }
  if (const auto difference = of_data->difference_from(*of_model)) {
    fail(data, " was made with another tokenizer than that of ", model, ": ", *difference,
         "; prepare the text again with --tokenizer ", model);
  }
}

}  // namespace depthroute
