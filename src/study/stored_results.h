#pragma once

// Reads back what a study stored, so that it can be judged again.

#include <optional>
#include <string>

#include "base/files.h"
#include "base/json.h"
#include "study/results.h"

namespace depthroute {

// Adds to a finished run what only its own folder holds, as far as that is still there.
void add_evidence(SeedResult& run, const Path& study, bool is_timed);

// What the study's results.json holds. It is judged anew if an earlier release wrote it, or `against` names another
// row than it was set against.
Json load_results(const Path& study, const std::optional<std::string>& against = std::nullopt);

}  // namespace depthroute
