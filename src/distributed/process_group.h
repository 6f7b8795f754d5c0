#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "distributed/ranks.h"

namespace depthroute {

// The ranks of the torch.distributed group that has been registered under `name`. It must serve CPU tensors, besides
// those of any device that trains.
std::unique_ptr<Ranks> find_process_group(const std::string& name, int64_t local_rank, int64_t local_count);

}  // namespace depthroute
