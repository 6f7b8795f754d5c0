#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace depthroute {

// Which local files belong to a data set's training, validation and test splits, by their names.
class LocalSplits {
 public:
  // The paths of a folder's files below it, or the names of several inputs.
  explicit LocalSplits(const std::vector<Path>& paths);

  // "train", "validation", "test", or empty for a file whose name does not say.
  const std::string& of(size_t index) const { return splits_[index]; }
  bool has(const std::string& split) const;
  // Whether the validation or test split holds the file, while others are outside that split.
  bool is_held_back(size_t index) const;
  // Whether --split takes the file. The training split takes those of no split too.
  bool is_in(size_t index, const std::string& split) const;

 private:
  std::vector<std::string> splits_;
  bool is_one_split_;
};

}  // namespace depthroute
