#include "train/checkpoints.h"

#include <algorithm>
#include <iomanip>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/strings.h"
#include "checkpoint/model_folder.h"

namespace depthroute {
namespace {

namespace fs = std::filesystem;

constexpr size_t kKept = 2;
constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kCheckpoints = "checkpoints";
constexpr std::string_view kOptimizerFile = "optimizer.safetensors";
constexpr std::string_view kStateFile = "state.json";

std::string folder_name(int64_t step) { return concat(kPrefix, std::setw(6), std::setfill('0'), step); }

std::vector<Path> entries_of(const Path& folder) {
  return fs::exists(folder) ? list_folder(folder) : std::vector<Path>();
}

// Oldest first.
std::vector<Checkpoint> list_checkpoints(const Path& run) {
  std::vector<Checkpoint> checkpoints;
  for (const Path& entry : entries_of(run / kCheckpoints)) {
    const std::string name = entry.filename().string();
    const std::optional<int64_t> step = name.starts_with(kPrefix) ? parse_integer(name.substr(kPrefix.size())) : 0;
    if (step && *step > 0 && name == folder_name(*step)) checkpoints.push_back({entry, *step});
  }
  std::ranges::sort(checkpoints, {}, &Checkpoint::step);
  return checkpoints;
}

bool has_finite_weights(const Model& model) {
  return std::ranges::all_of(model.weights().parameters(), [](const Parameter& parameter) {
    return parameter.value.detach().sum().isfinite().item<bool>();
  });
}

void link_model(const Path& run, const Checkpoint& checkpoint) {
  const Path target = checkpoint.model_folder().lexically_relative(run);
  const Path link = run / "model";
  const Path fresh = run / ".model";
  std::error_code error;
  if (fs::read_symlink(link, error) == target) return;
  fs::remove(fresh, error);
  fs::create_directory_symlink(target, fresh, error);
  if (!error) fs::rename(fresh, link, error);
  // Some file systems have no links, and nothing of ours depends on this one.
  if (error) warn(concat("cannot link ", link, " to ", target, ": ", error.message()));
}

}  // namespace

int64_t Checkpoint::peak_memory_bytes() const {
  const Path file = folder / kStateFile;
  const Json state = read_json_file(file);
  return JsonFields(state, file.string()).get<int64_t>("peak_memory_bytes");
}

Trainer Checkpoint::restore(const RunPlan& plan) const {
  try {
    Trainer trainer(load_model(model_folder(), plan.model, plan.placement), plan.settings);
    trainer.optimizer().load(folder / kOptimizerFile, step);
    return trainer;
  } catch (const Error& error) {
    fail(error.what(), "; remove ", folder, " to resume from before it");
  }
}

std::optional<Checkpoint> latest_checkpoint(const Path& run) {
  const std::vector<Checkpoint> checkpoints = list_checkpoints(run);
  if (checkpoints.empty()) return std::nullopt;
  return checkpoints.back();
}

void save_checkpoint(const Path& run, const Trainer& trainer, const RunPlan& plan, int64_t peak_memory_bytes) {
  const int64_t step = trainer.steps_done();
  if (!has_finite_weights(trainer.model())) throw Diverged(step, "a weight");

  fs::create_directories(run / kCheckpoints);
  AtomicFolder folder(run / kCheckpoints / folder_name(step));
  const Checkpoint staged{folder.staging(), step};
  fs::create_directory(staged.model_folder());
  save_model(staged.model_folder(), trainer.model(), plan.tokenizer);
  trainer.optimizer().save(staged.folder / kOptimizerFile);
  write_json_file(staged.folder / kStateFile, {{"step", step}, {"peak_memory_bytes", peak_memory_bytes}});
  folder.commit();
  tidy_checkpoints(run);
}

void tidy_checkpoints(const Path& run) {
  const std::vector<Checkpoint> checkpoints = list_checkpoints(run);
  if (!checkpoints.empty()) link_model(run, checkpoints.back());

  // Hidden names are those of checkpoints being written or removed.
  const std::string hidden = concat(".", kPrefix);
  for (const Path& entry : entries_of(run / kCheckpoints)) {
    if (entry.filename().string().starts_with(hidden)) fs::remove_all(entry);
  }
  for (size_t index = 0; index + kKept < checkpoints.size(); ++index) {
    const Path doomed = run / kCheckpoints / concat(hidden, "old");
    fs::rename(checkpoints[index].folder, doomed);
    fs::remove_all(doomed);
  }
}

}  // namespace depthroute
