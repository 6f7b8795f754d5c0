#pragma once

#include "base/files.h"

namespace depthroute {

// A run folder stands for its latest model. Any other path is returned as it is.
Path resolve_model_folder(const Path& path);

}  // namespace depthroute
