#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/token_file.h"
#include "model/model.h"
#include "text/tokenizer.h"

namespace depthroute {

// Processes with the same model and data may take turns at the forward passes.
struct Turns {
  int64_t own = 0;
  int64_t count = 1;
  std::function<void(std::span<double>)> add_up = {};  // replaces the numbers by their sums over the processes
};

struct EvaluationSettings {
  int64_t length = 0;
  int64_t max_tokens = 0;  // if positive and less than the data, whole rows spread evenly over it; else every token
  bool show_progress = false;
  Turns turns = {};
};

struct Loss {
  int64_t tokens = 0;
  double loss = 0;  // nats per token
  std::optional<double> bits_per_byte;
};

struct DomainLoss : Loss {
  std::string name;
};

// The rows of one part of the text. Its share of the whole loss is the product of the two shares.
struct RowLosses {
  std::string domain;
  double domain_share = 1;
  double share_of_domain = 1;
  std::vector<double> losses = {};  // of the whole rows, or past 4,096 of them, of runs of neighbours
};

// The loss over all tokens. Where a limit samples the domains, each counts by its whole size.
struct Evaluation : Loss {
  std::vector<DomainLoss> domains;  // in the order of TokenSequence::domains()
  std::vector<RowLosses> parts = {};

  // The plain mean, in which a small domain counts as much as a large one. There must be domains.
  Loss domain_mean() const;
};

// Predicts each token but the first of each domain once, in rows of `length` and a shorter last one. The domains get
// equal parts of a limit, as far as they can use them. Bits per byte need a tokenizer.
Evaluation evaluate(const Model& model, const TokenSequence& tokens, const EvaluationSettings& settings,
                    const std::optional<Tokenizer>& tokenizer = std::nullopt);

}  // namespace depthroute
