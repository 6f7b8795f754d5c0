#pragma once

#include "cli/runtime_flags.h"
#include "distributed/ranks.h"

namespace depthroute::cli {

// The ranks that run this command line: this process alone, unless join_job was called.
Ranks& job();
// `ranks` must outlive the command.
void join_job(Ranks& ranks);

// RuntimeFlags::apply, with this rank's share of the machine's cores.
Placement apply_on_rank(RuntimeFlags runtime);

}  // namespace depthroute::cli
