#pragma once

#include "base/files.h"
#include "base/hub.h"

namespace depthroute {

// A run folder stands for its latest model, and a name on the Hub for the folder that `files` are downloaded to. Any
// other path is returned as it is.
Path resolve_model_folder(const Path& path, ModelFiles files = ModelFiles::all);

// The same for a tokenizer, which is left to its reader to fetch.
Path resolve_tokenizer_folder(const Path& path);

// As resolve_model_folder, for the model that the run or study in `out` starts from. Once that has begun, a name on the
// Hub stays at the commit that it began with, and a run at its checkpoint, for as long as that is kept.
Path resolve_starting_model(const Path& from, const Path& out);

}  // namespace depthroute
