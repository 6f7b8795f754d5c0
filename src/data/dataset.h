#pragma once

#include <memory>
#include <optional>

#include "base/files.h"
#include "data/token_file.h"
#include "text/tokenizer.h"

namespace depthroute {

struct Mix;

// What --data names: a folder from `prepare`, a folder or pattern of other trainers' shards, or one token file.
struct Dataset {
  TokenSequence train;
  // Absent for a lone token file, or a folder without a held-out split. Its domains(), if any, are those of `prepare`.
  std::optional<TokenSequence> held_out;
  std::optional<Tokenizer> tokenizer;
  // With --mix: the sets and their shares. The two splits are then those of all sets, end to end.
  std::shared_ptr<const Mix> mix = {};

  static Dataset open(const Path& path);
};

// A folder's held-out split, which needs no training tokens beside it, or all of one token file.
struct EvaluationData {
  TokenSequence tokens;
  std::optional<Tokenizer> tokenizer;

  static EvaluationData open(const Path& path);
};

}  // namespace depthroute
