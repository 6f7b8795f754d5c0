#pragma once

#include <vector>

#include "base/files.h"
#include "data/corpus/tally.h"

namespace depthroute {

// `save_to_disk` of the `datasets` library lists a folder's Arrow files in state.json, and leaves an earlier save's in
// place. This takes state.json and those stale files out of a folder's entries. A listed file that is absent is an
// Error.
std::vector<Path> without_saved_state(std::vector<Path> entries, Tally& tally);

}  // namespace depthroute
