#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "infer/sampling.h"
#include "infer/stop_strings.h"
#include "model/config.h"
#include "text/tokenizer.h"

namespace depthroute {

struct GenerationSettings {
  // By default `usual_tokens`, or fewer if the model's positions end sooner after the prompt.
  std::optional<int64_t> max_tokens = {};
  SamplingSettings sampling = {};
  int64_t seed = 0;
  std::vector<std::string> stop_strings = {};
  // The most prompts that are continued together.
  int64_t batch = 8;
  // A prompt enters the cache in pieces of at most this many tokens, which bounds the memory of its activations.
  int64_t prefill_chunk = 512;
  int64_t usual_tokens = 128;
  // Divides the positive logits, and multiplies the negative ones, of the tokens that a row holds already.
  double repetition_penalty = 1;
};

// The settings, with what the model and its tokenizer add to them.
struct GenerationRules {
  GenerationRules(const ModelConfig& config, std::optional<Tokenizer> model_tokenizer, GenerationSettings given);

  // The most tokens that may follow a prompt of this length.
  int64_t most_tokens(int64_t prompt_length) const;

  GenerationSettings settings;
  std::optional<Tokenizer> tokenizer;
  int64_t max_positions;
  std::vector<int64_t> end_tokens;
  // Ids that the tokenizer lacks, which are never chosen: vocabularies are often padded.
  std::vector<Token> excluded;
};

enum class FinishReason : std::uint8_t { length, end_token, stop_string };

// What follows one prompt, as it grows.
class Continuation {
 public:
  // The random draws depend only on the seed and the prompt's `number`. The rules must outlive it.
  Continuation(const GenerationRules& rules, int64_t prompt_length, int64_t number);

  // Chooses the next token. The logits of excluded ids are overwritten.
  void extend(std::span<float> logits);

  // Without an end token, and with the one that completed a stop string.
  const std::vector<Token>& tokens() const { return tokens_; }
  // Only ever appended to, and always valid UTF-8: it lacks what may yet turn out to be part of a stop string.
  const std::string& text() const { return text_; }
  // Empty until it has ended.
  std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  int64_t most_tokens() const { return most_tokens_; }

  std::string json_line() const;

 private:
  void finish(FinishReason reason);

  const GenerationRules* rules_;
  int64_t most_tokens_;
  Random random_;
  std::optional<StreamingDecoder> decoder_;
  StopFilter stops_;
  std::vector<Token> tokens_;
  std::string text_;
  std::optional<FinishReason> finish_reason_;
};

}  // namespace depthroute
