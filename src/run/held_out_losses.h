#pragma once

// held_out_losses.json: the loss of each row of a run's last validation, from which a study knows how much its result
// owes to the sample of text.

#include <cstdint>
#include <vector>

#include "base/files.h"
#include "infer/evaluate.h"

namespace depthroute {

void write_held_out_losses(const Path& run, int64_t step, const std::vector<RowLosses>& parts);
// Empty if the run has none of that step.
std::vector<RowLosses> read_held_out_losses(const Path& run, int64_t step);

}  // namespace depthroute
