#pragma once

#include <cstdint>
#include <optional>

#include "data/token_file.h"
#include "model/model.h"
#include "text/tokenizer.h"

namespace depthroute {

struct EvaluationSettings {
  int64_t length = 0;
  int64_t max_tokens = 0;  // if positive and less than the data, whole rows spread evenly over it; else every token
  bool show_progress = false;
};

struct Evaluation {
  int64_t tokens = 0;
  double loss = 0;  // nats per token
  std::optional<double> bits_per_byte;
};

// Predicts each token but the first once, in rows of `length` and a shorter last one. Bits per byte need a tokenizer.
Evaluation evaluate(const Model& model, const TokenSequence& tokens, const EvaluationSettings& settings,
                    const std::optional<Tokenizer>& tokenizer = std::nullopt);

}  // namespace depthroute
