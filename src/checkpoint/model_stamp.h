#pragma once

#include <map>

#include "base/file_stamp.h"
#include "base/files.h"

namespace depthroute {

// The state of a model's config and weights, for work that reads them more than once or some time apart.
class ModelStamp {
 public:
  explicit ModelStamp(Path folder);

  // Fails, naming the file, if one has since been written, replaced, added or removed.
  void require_unchanged() const;

 private:
  Path folder_;
  std::map<Path, FileStamp> files_;
};

}  // namespace depthroute
