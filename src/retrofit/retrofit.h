#pragma once

#include <string>

#include "base/files.h"
#include "checkpoint/model_folder.h"
#include "model/retrofit_rules.h"

namespace depthroute {

// What it takes to make a stored model a given variant. `convert`, `train --from` and `compare --from` share it.
struct Retrofit {
  // What the stored tensors run as: the folder's variant, and any pathway asked for whose tensors it holds already.
  Variant before;
  Variant after;
  LogitChange change = LogitChange::none;
  // Why the logits change, and what would keep them.
  std::string advice;

  bool is_needed() const { return before.full_name() != after.full_name(); }
  // "starts with the same logits", or the like.
  std::string consequence() const;
};

// `asked`, with the pathway of `own` for a sort that it does not name. The baseline stays the baseline.
Variant added_to(const Variant& own, Variant asked);

// Both take a stored model's tensors and config.

// A pathway that is new to the model takes the options that keep its logits, unless `asked` sets them.
Retrofit plan_retrofit(const StoredTensors& tensors, const ModelConfig& config, const Variant& asked);

// The tensors, with those that the new pathways of a Retrofit's `after` add. `seed` draws those that start at random.
StoredTensors retrofitted_tensors(const StoredTensors& tensors, const ModelConfig& config, const Variant& after,
                                  uint64_t seed = 0);

}  // namespace depthroute
