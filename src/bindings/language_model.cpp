#include "base/error.h"
#include "bindings/depthroute.h"
#include "checkpoint/model_folder.h"
#include "infer/generate.h"
#include "infer/limits.h"
#include "infer/score.h"
#include "ops/runtime.h"
#include "run/run_folder.h"

namespace depthroute {

struct LanguageModel::Parts {
  explicit Parts(const Path& folder)
      : tokenizer(Tokenizer::load(folder)),
        model(load_model(folder, read_model_config(folder, std::nullopt), {.dtype = ops::fastest_dtype(at::kCPU)})) {}

  Row encode(std::string_view text) const {
    return RowEncoder{model.config().vocab, tokenizer}.encode(text, "the text");
  }

  std::optional<Tokenizer> tokenizer;
  Model model;
};

LanguageModel::LanguageModel(const std::filesystem::path& model)
    : parts_(std::make_shared<Parts>(resolve_model_folder(model))) {}

std::vector<float> LanguageModel::score(std::string_view text) const {
  const Row row = parts_->encode(text);
  std::vector<float> scores;
  depthroute::score(parts_->model, {&row, 1},
                    [&](const Row&, std::span<const float> found) { scores.assign(found.begin(), found.end()); });
  return scores;
}

std::string LanguageModel::generate(std::string_view prompt, int64_t max_tokens, double temperature,
                                    int64_t seed) const {
  require(max_tokens >= 0 && max_tokens <= kLongestRow, "max_tokens must be between 0 and ", kLongestRow);
  require(temperature >= 0, "the temperature must not be negative");
  const ModelConfig& config = parts_->model.config();
  const GenerationRules rules(config, parts_->tokenizer,
                              {.max_tokens = max_tokens, .sampling = {.temperature = temperature}, .seed = seed});
  Row row = parts_->encode(prompt);
  fill_if_empty(row, config, rules);
  std::string text;
  stream_text(parts_->model, rules, row, [&](std::string_view piece) { text += piece; });
  return text;
}

}  // namespace depthroute
