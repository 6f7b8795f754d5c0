#include "data/corpus/file_list.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/file_error.h"
#include "data/corpus/glob.h"

namespace depthroute {
namespace {

bool any_matches(const std::vector<Glob>& globs, const Path& path) {
  return std::ranges::any_of(globs, [&path](const Glob& glob) { return glob.matches(path); });
}

class Walker {
 public:
  Walker(const FileFilter& filter, Tally& tally)
      : include_(filter.include.begin(), filter.include.end()),
        exclude_(filter.exclude.begin(), filter.exclude.end()),
        tally_(&tally) {}

  void add_input(const Path& path) {
    struct stat status{};
    if (path != "-" && stat(path.c_str(), &status) != 0) fail_to("read", path);
    if (any_matches(exclude_, path.filename())) {
      tally_->add("skipped by --exclude", path);
    } else if (S_ISDIR(status.st_mode)) {
      add_folder(path, Path(), status, include_.empty());
    } else if (is_new(path, status)) {
      files_.push_back({.path = path, .bytes = S_ISREG(status.st_mode) ? status.st_size : 0, .named = true});
    }
  }

  std::vector<CorpusFile> files() && { return std::move(files_); }

 private:
  bool is_new(const Path& path, const struct stat& status) {
    if (seen_.emplace(status.st_dev, status.st_ino).second) return true;
    tally_->add("skipped as already read, by this or another name", path);
    return false;
  }

  // Patterns see only `relative`, the path below the input, so that where a corpus lies cannot matter.
  void add_folder(const Path& folder, const Path& relative, const struct stat& status, bool included) {
    if (!is_new(folder, status)) return;
    for (const Path& entry : list_folder(folder)) {
      const Path below = relative / entry.filename();
      if (!any_matches(exclude_, below)) add_entry(entry, below, included || any_matches(include_, below));
    }
  }

  void add_entry(const Path& path, const Path& relative, bool included) {
    struct stat status{};
    const bool exists = stat(path.c_str(), &status) == 0;
    if (!exists && errno != ENOENT && errno != ELOOP) fail_to("read", path);
    if (!included && !S_ISDIR(status.st_mode)) return;
    if (path.filename().native().starts_with('.')) {
      tally_->add("skipped as hidden", path);
    } else if (S_ISDIR(status.st_mode)) {
      add_folder(path, relative, status, included);
    } else if (!S_ISREG(status.st_mode)) {
      tally_->add(exists ? "skipped as not a regular file" : "skipped as a broken link", path);
    } else if (is_new(path, status)) {
      files_.push_back({.path = path, .bytes = status.st_size, .named = false});
    }
  }

  std::vector<Glob> include_;
  std::vector<Glob> exclude_;
  Tally* tally_;
  std::set<std::pair<dev_t, ino_t>> seen_;
  std::vector<CorpusFile> files_;
};

}  // namespace

std::vector<CorpusFile> list_corpus_files(const std::vector<std::string>& inputs, const FileFilter& filter,
                                          Tally& tally) {
  Walker walker(filter, tally);
  for (const std::string& input : inputs) walker.add_input(input);
  return std::move(walker).files();
}

}  // namespace depthroute
