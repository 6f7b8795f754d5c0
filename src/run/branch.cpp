#include "run/branch.h"

#include <optional>
#include <ranges>
#include <system_error>

#include "base/error.h"
#include "base/file_error.h"
#include "base/progress.h"
#include "run/checkpoints.h"
#include "run/metrics.h"
#include "run/work_folder.h"

namespace depthroute {
namespace {

void copy_into(const Path& staging, const Path& source, const Path& part) {
  const Path target = staging / part.lexically_relative(source);
  std::error_code error;
  std::filesystem::create_directories(target.parent_path(), error);
  if (!error) std::filesystem::copy(part, target, std::filesystem::copy_options::recursive, error);
  if (error) fail_to("copy", part, error);
}

bool is_log(const Path& file) {
  const std::string name = file.filename().string();
  return name == kMetricsFile || name == kLayersFile || name.starts_with("events.out.tfevents.");
}

}  // namespace

void branch_run(const std::vector<Path>& sources, const Schedule& schedule, const Path& folder) {
  if (sources.empty() || !is_absent_or_empty_folder(folder)) return;
  for (const Path& source : std::views::reverse(sources)) {
    std::optional<Json> manifest = WorkFolder::read_manifest(source, "run");
    if (!manifest) continue;
    const JsonFields settings = JsonFields(*manifest, (source / "run.json").string()).object("settings");
    Schedule shorter = schedule;
    shorter.steps = settings.get<int64_t>("steps");
    shorter.decay_fraction = settings.get<double>("decay_fraction");
    const std::optional<Checkpoint> shared = checkpoint_before_decay(source, shorter);
    if (!shared) continue;

    // It keeps the source's runtime, under which those steps were timed. Resuming drops the logs' later rows.
    manifest->at("settings")
        .update({{"steps", schedule.steps},
                 {"decay_fraction", schedule.decay_fraction},
                 {"final_lr_ratio", schedule.final_ratio}});
    AtomicFolder branch(folder);
    WorkFolder(branch.staging(), "run").write_manifest(*manifest);
    copy_into(branch.staging(), source, shared->folder);
    for (const Path& entry : list_folder(source)) {
      if (is_log(entry)) copy_into(branch.staging(), source, entry);
    }
    branch.commit();
    notify(concat("sharing the first ", shared->step, " steps of ", source));
    return;
  }
}

}  // namespace depthroute
