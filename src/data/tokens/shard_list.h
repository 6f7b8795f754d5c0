#pragma once

#include <vector>

#include "base/files.h"

namespace depthroute {

// Token files that no manifest lists, put in splits by their names. Shard 10 follows shard 9, padded with zeros or not.
struct ShardList {
  std::vector<Path> train;
  std::vector<Path> held_out;

  static ShardList of_folder(const Path& folder);
  static ShardList of_pattern(const Path& pattern);
};

// The held-out files among those that match, or all of them if there are none.
std::vector<Path> shards_to_evaluate(const Path& pattern);

// Whether the path has a shell's wildcards, and is not the name of something.
bool is_shard_pattern(const Path& path);

}  // namespace depthroute
