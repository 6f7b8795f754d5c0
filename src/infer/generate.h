#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "infer/decoding.h"
#include "infer/rows.h"

namespace depthroute {

// Starts an empty prompt with the token that precedes a document. Fails if the model has none.
void fill_if_empty(Row& prompt, const ModelConfig& config, const GenerationRules& rules);

// The most positions that the model reads for any of the prompts.
int64_t most_positions(std::span<const Row> prompts, const GenerationRules& rules);

// Groups prompts of like length, at most `batch` together. The batches are ordered by their earliest prompts.
std::vector<std::vector<Prompt>> plan_batches(std::span<const Row> prompts, int64_t batch);

// The most tokens that the cache of one batch may come to hold.
int64_t most_cached_tokens(std::span<const Row> prompts, const GenerationRules& rules);

// Continues the prompts in batches. `sink` gets the results in the prompts' order, each as soon as it can.
void generate(const Model& model, const GenerationRules& rules, std::span<const Row> prompts,
              const std::function<void(const Continuation&)>& sink);

// Continues one prompt, and gives `sink` the text in pieces, each as soon as it is certain.
void stream_text(const Model& model, const GenerationRules& rules, const Row& prompt,
                 const std::function<void(std::string_view)>& sink);

}  // namespace depthroute
