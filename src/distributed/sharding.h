#pragma once

// How ranks divide a model's tensors. A rank owns whole tensors, so that a matmul writes the very gradient that is
// sent, and an optimizer sees whole matrices. Only a table such as the embedding, which may outweigh all the rest, is
// cut by rows.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "model/tensor_table.h"

namespace depthroute {

struct Shard {
  struct Rows {
    int64_t begin;
    int64_t end;
  };

  size_t index;                   // among the model's tensors
  std::optional<Rows> rows = {};  // or else all of it
};

// Shards of one precision that have one owner and travel together, end to end.
struct Bucket {
  enum class Sent : std::uint8_t { during_backward, after_backward, never };

  std::vector<Shard> shards;
  int64_t elements = 0;
  int64_t owner = 0;
  Sent sent;  // its gradient; never if it is frozen
};

// In the order of sending, which is that of the backward pass.
std::vector<Bucket> plan_buckets(const std::vector<TensorSpec>& table,
                                 const std::function<bool(const TensorSpec&)>& is_frozen, int64_t ranks);

}  // namespace depthroute
