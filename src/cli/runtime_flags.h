#pragma once

#include "cli/flags.h"
#include "distributed/ranks.h"
#include "model/weights.h"
#include "train/settings.h"

namespace depthroute::cli {

// --dtype, --device, --threads and --kernels.
struct RuntimeFlags : RuntimeSettings {
  void declare(Flags& flags);
  // Sets the process's threads and kernels, and says where an untrainable model should go.
  Placement apply() const;
};

// The ranks that run this command line: this process alone, unless join_job was called.
Ranks& job();
// All ranks call it. `ranks` must outlive the command.
void join_job(Ranks& ranks);

// RuntimeFlags::apply, with this rank's share of the machine's cores.
Placement apply_on_rank(RuntimeFlags runtime);

}  // namespace depthroute::cli
