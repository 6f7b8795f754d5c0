#pragma once

#include "cli/flags.h"
#include "model/weights.h"
#include "train/settings.h"

namespace depthroute::cli {

// --dtype, --device, --threads and --kernels.
struct RuntimeFlags : RuntimeSettings {
  void declare(Flags& flags);
  // Sets the process's threads and kernels, and says where an untrainable model should go.
  Placement apply() const;
};

}  // namespace depthroute::cli
