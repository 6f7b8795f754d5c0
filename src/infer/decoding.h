#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <set>
#include "infer/continuation.h"
#include "model/model.h"

namespace depthroute {

struct Prompt {
  std::span<const Token> tokens;
  int64_t number = 0;  // decides, with the seed, its random draws
};

// Prompts that are continued together, with one KV cache. Each row has its own length in it, and a row that has
// ended leaves the batch. The model and the rules must outlive it.
class Decoding {
 public:
  // Reads the prompts, and chooses the first token after each.
  Decoding(const Model& model, const GenerationRules& rules, std::span<const Prompt> prompts);

  bool done() const { return rows_.empty(); }
  // Adds a token to each continuation that has not ended.
  void step();

  // In the prompts' order.
  const std::vector<Continuation>& continuations() const { return continuations_; }
  const KvCache& cache() const { return cache_; }

 private:
  struct LiveRow {
    size_t prompt;
    int64_t cached;                // tokens
    std::set<Token> seen = {};     // only under a repetition penalty
    std::vector<Token> text = {};  // the prompt and all after it, only without the cache
  };

  // Gives the hidden state of each prompt's last token.
  at::Tensor prefill(std::span<const Prompt> prompts, int64_t length, int64_t chunk);
  // Adds int64 [rows, length] to the cache, after `cached` tokens in each row, and gives their hidden states.
  at::Tensor feed(const at::Tensor& tokens, std::span<const int64_t> cached);
  // Reads each row's whole text again, and gives the hidden state of its last token.
  at::Tensor reread() const;
  void choose_tokens(const at::Tensor& hidden);

  const Model* model_;
  float penalty_;
  bool uses_cache_;
  std::vector<Continuation> continuations_;
  std::vector<LiveRow> rows_;  // in the cache's order
  KvCache cache_{0};
};

}  // namespace depthroute
