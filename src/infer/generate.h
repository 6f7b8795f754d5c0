#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "infer/rows.h"
#include "infer/sampling.h"
#include "model/model.h"
#include "text/tokenizer.h"

namespace depthroute {

struct GenerationSettings {
  int64_t max_tokens = 128;
  SamplingSettings sampling = {};
  int64_t seed = 0;
  // A prompt enters the cache in pieces of this many tokens, which bounds the memory of its activations.
  int64_t prefill_chunk = 512;
};

// Starts an empty prompt with the token that precedes a document. Fails if the model has none.
void fill_if_empty(Row& prompt, const ModelConfig& config, const std::optional<Tokenizer>& tokenizer);

// Continues prompts, one at a time, with a KV cache. The model must outlive it.
class Generator {
 public:
  // With a tokenizer, ids that it lacks are never chosen: vocabularies are often padded.
  Generator(const Model& model, const std::optional<Tokenizer>& tokenizer, const GenerationSettings& settings);

  // Ends at `max_tokens`, or before an end-of-text token. The random draws depend only on the seed and `row`.
  // `on_token`, if set, sees each token as soon as it is chosen.
  std::vector<Token> run(std::span<const Token> prompt, int64_t row,
                         const std::function<void(Token)>& on_token = {}) const;

 private:
  // Adds `tokens` to the cache, and gives the logits that follow them.
  std::vector<float> feed(std::span<const Token> tokens, KvCache& cache) const;

  const Model* model_;
  GenerationSettings settings_;
  std::vector<int64_t> end_tokens_;
  std::vector<Token> excluded_;
};

}  // namespace depthroute
