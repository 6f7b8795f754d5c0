#include "infer/generate.h"

#include <algorithm>
#include <iostream>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "infer/limits.h"

namespace depthroute::cli {
namespace {

struct GenerateFlags {
  ModelFlags model;
  std::optional<std::string> prompt;
  std::optional<std::string> input;
  std::optional<int64_t> max_tokens;
  GenerationSettings settings;
};

std::vector<Row> read_prompts(const GenerateFlags& given, const ModelSource& source) {
  std::vector<Row> prompts =
      given.input ? read_rows(*given.input, source.config.vocab, source.tokenizer)
                  : std::vector{encode_row(*given.prompt, "--prompt", source.config.vocab, source.tokenizer)};
  for (Row& prompt : prompts) fill_if_empty(prompt, source.config, source.tokenizer);
  return prompts;
}

// The default length ends at the model's last position, unless the prompt is past that already.
GenerationSettings settings_for(const Row& prompt, const GenerateFlags& given, const ModelConfig& config) {
  GenerationSettings settings = given.settings;
  const int64_t room = config.max_positions - std::ssize(prompt.tokens) + 1;  // the last token is never read
  if (room > 0) settings.max_tokens = std::min(settings.max_tokens, room);
  if (given.max_tokens) settings.max_tokens = *given.max_tokens;
  return settings;
}

void stream_text(const Generator& generator, const Row& prompt, const Tokenizer& tokenizer) {
  StreamingDecoder decoder(tokenizer);
  generator.run(prompt.tokens, /*row=*/0, [&decoder](Token token) { std::cout << decoder.push(token) << std::flush; });
  std::cout << decoder.finish() << '\n';
}

void run(const GenerateFlags& given) {
  require(given.prompt.has_value() != given.input.has_value(), "give exactly one of --prompt TEXT and --input FILE");
  const ModelSource source = given.model.open();
  const std::vector<Row> prompts = read_prompts(given, source);
  int64_t positions = 0;
  for (const Row& prompt : prompts) {
    const int64_t added = settings_for(prompt, given, source.config).max_tokens;
    positions = std::max<int64_t>(positions, std::ssize(prompt.tokens) + added - 1);
  }
  source.check_length(positions);
  const Model model = source.load();
  for (int64_t row = 0; row < std::ssize(prompts); ++row) {
    const Row& prompt = prompts[row];
    const Generator generator(model, source.tokenizer, settings_for(prompt, given, source.config));
    if (given.prompt && !given.model.json) {
      stream_text(generator, prompt, *source.tokenizer);
    } else {
      std::cout << format_continuation(generator.run(prompt.tokens, row), source.tokenizer) << '\n' << std::flush;
    }
  }
}

std::function<void()> declare(Flags& flags) {
  const auto given = std::make_shared<GenerateFlags>();
  SamplingSettings& sampling = given->settings.sampling;
  flags.add("--prompt", given->prompt, "The text to continue");
  flags.add("--input", given->input, R"(JSON lines of prompts, each with "tokens" or "text"; - reads standard input)");
  flags.add("--max-tokens", given->max_tokens,
            "The most tokens to add to a prompt (default: 128, or as fit the model's positions)", {0, kLongestRow});
  flags.add("--temperature", sampling.temperature, "Divides the logits; 0 takes the likeliest token", {.least = 0});
  flags.add("--top-k", sampling.top_k, "Sample among this many likeliest tokens; 0 for all", {.least = 0});
  flags.add("--top-p", sampling.top_p, "Sample among the likeliest tokens that reach this probability", {0, 1});
  flags.add("--seed", given->settings.seed, "Seed of the random draws", {.least = 0});
  given->model.declare(flags);
  return [given] { run(*given); };
}

}  // namespace

Command generate_command() {
  return {"generate", "Continue a prompt, or a file of them",
          R"(depthroute generate runs/delta --prompt "def main():" --temperature 0.8 --top-p 0.95)", declare};
}

}  // namespace depthroute::cli
