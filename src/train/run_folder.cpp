#include "train/run_folder.h"

#include <system_error>

#include "base/error.h"
#include "train/checkpoints.h"
#include "train/work_folder.h"

namespace depthroute {

Path resolve_model_folder(const Path& path) {
  std::error_code unreadable;
  if (std::filesystem::exists(path / "config.json", unreadable) || !WorkFolder::read_manifest(path, "run")) return path;
  const std::optional<Checkpoint> latest = latest_checkpoint(path);
  if (!latest) fail(path, " is a run that has not saved a model yet");
  return latest->model_folder();
}

}  // namespace depthroute
