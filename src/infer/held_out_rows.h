#pragma once

// What evaluation and the diagnostics share: choosing rows of held-out tokens, reading and scoring them.

#include <cstdint>
#include <span>
#include <vector>

#include "data/token_file.h"
#include "model/model.h"

namespace depthroute {

// `count` of the `available` whole rows of a sequence, spread evenly.
struct RowSample {
  int64_t length;
  int64_t available;
  int64_t count;

  // The positions at which the rows of each forward pass start.
  std::vector<std::vector<int64_t>> batches() const;
};

// int64 [starts, length + 1] on the CPU. Fails on an id outside the vocabulary.
at::Tensor read_token_rows(const TokenSequence& tokens, std::span<const int64_t> starts, int64_t length,
                           int64_t vocabulary);

// For each row, the summed loss of its tokens after the first, with documents masked if the model was trained so.
std::vector<double> nats_by_row(const Model& model, const at::Tensor& rows, const ForwardOptions& options = {});

}  // namespace depthroute
