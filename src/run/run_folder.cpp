#include "run/run_folder.h"

#include <system_error>

#include "base/error.h"
#include "checkpoint/model_folder.h"
#include "run/checkpoints.h"
#include "run/work_folder.h"

namespace depthroute {

Path resolve_model_folder(const Path& path, ModelFiles files) {
  if (HubName::of_model(path)) {
    // Spares the download of weights that cannot be used.
    return local_or_downloaded(path, files, [](const Path& folder) { read_model_config(folder, std::nullopt); });
  }
  std::error_code unreadable;
  if (std::filesystem::exists(path / "config.json", unreadable) || !WorkFolder::read_manifest(path, "run")) return path;
  const std::optional<Checkpoint> latest =
      files == ModelFiles::config ? latest_checkpoint(path) : latest_intact_checkpoint(path);
  if (!latest) fail(path, " is a run that has not saved a model yet");
  return latest->model_folder();
}

Path resolve_starting_model(const Path& from, const Path& out) {
  const std::optional<HubName> name = HubName::of_model(from);
  if (name && from.native().find('@') != std::string::npos) return resolve_model_folder(from);
  for (const char* kind : {"run", "study"}) {
    const std::optional<Json> begun = WorkFolder::read_manifest(out, kind);
    if (!begun || !begun->contains("from")) continue;
    Path folder = JsonFields(*begun, out.string()).object("from").get<std::string>("path");
    if (const auto commit = name ? cached_commit(*name, folder) : std::nullopt) {
      return resolve_model_folder(concat(from, "@", *commit));
    }
    std::error_code absent;
    const std::optional<Path> run = run_of_model(folder);
    if (run && std::filesystem::equivalent(*run, from, absent) && std::filesystem::exists(folder, absent))
      return folder;
  }
  return resolve_model_folder(from);
}

}  // namespace depthroute
