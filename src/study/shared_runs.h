#pragma once

#include <cstdint>
#include <functional>

#include "base/files.h"
#include "distributed/ranks.h"

namespace depthroute {

// Fails unless all ranks find the first one's `folder`, which must exist, under their own.
void require_shared_folder(const Path& folder, Ranks& ranks);

// Trains one run, alone, and stops on a signal as run_training does.
using TrainOne = std::function<void(int64_t index, Ranks& alone, const std::function<int()>& signal)>;

// Each rank takes the next run that none has taken, until all are done. A signal to any rank stops them all.
void share_runs(int64_t count, const Path& folder, Ranks& ranks, const TrainOne& train);

}  // namespace depthroute
