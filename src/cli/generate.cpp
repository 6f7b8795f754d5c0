#include "infer/generate.h"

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
  GenerationSettings settings;
};

std::vector<Row> read_prompts(const GenerateFlags& given, const ModelSource& source) {
  std::vector<Row> prompts =
      given.input ? read_rows(*given.input, source.config.vocab, source.tokenizer)
                  : std::vector{encode_row(*given.prompt, "--prompt", source.config.vocab, source.tokenizer)};
  for (Row& prompt : prompts) fill_if_empty(prompt, source.config, source.tokenizer);
  return prompts;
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
  source.check_length(longest(prompts) + given.settings.max_tokens - 1);
  const Model model = source.load();
  const Generator generator(model, source.tokenizer, given.settings);
  if (given.prompt && !given.model.json) {
    stream_text(generator, prompts.front(), *source.tokenizer);
    return;
  }
  for (int64_t row = 0; row < std::ssize(prompts); ++row) {
    std::cout << format_continuation(generator.run(prompts[row].tokens, row), source.tokenizer) << '\n' << std::flush;
  }
}

std::function<void()> declare(Flags& flags) {
  const auto given = std::make_shared<GenerateFlags>();
  SamplingSettings& sampling = given->settings.sampling;
  flags.add("--prompt", given->prompt, "The text to continue");
  flags.add("--input", given->input, R"(JSON lines of prompts, each with "tokens" or "text"; - reads standard input)");
  flags.add("--max-tokens", given->settings.max_tokens, "The most tokens to add to a prompt", {0, kLongestRow});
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
