#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/file_error.h"
#include "base/files.h"
#include "base/strings.h"

namespace depthroute {
namespace {

namespace fs = std::filesystem;

// The staging folder inside a destination that already exists.
constexpr std::string_view kInnerStaging = ".depthroute.partial";
// In it, the entries that are being moved out.
constexpr std::string_view kMoveList = ".moving";

// Absolute, with symbolic links followed, even a last one that leads to nothing yet, and no trailing slash.
Path resolve(const Path& path) {
  require(!path.empty(), "cannot write to an empty path");
  std::error_code error;
  Path resolved = fs::absolute(path, error);
  while (!error) {
    resolved = fs::weakly_canonical(resolved, error);
    if (!resolved.has_filename()) resolved = resolved.parent_path();
    std::error_code not_a_link;
    const Path target = fs::read_symlink(resolved, not_a_link);
    if (not_a_link) break;
    resolved = resolved.parent_path() / target;
  }
  if (error) fail_to("write", path, error);
  return resolved;
}

// A hidden name beside `path`, short enough for any file system.
Path hidden_sibling(const Path& path, const std::string& suffix) {
  return path.parent_path() / ("." + path.filename().string().substr(0, 200) + suffix);
}

// Makes a file's bytes, or a folder's list of names, survive a power cut.
void flush_to_disk(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return;  // a folder that we may write but not list
  const int reason = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  // Some network and FUSE file systems cannot flush a folder.
  if (reason != 0 && reason != EINVAL && reason != ENOTSUP) fail_to("write", path, reason);
}

void flush_tree(const Path& path) {
  if (fs::is_directory(fs::symlink_status(path))) std::ranges::for_each(list_folder(path), flush_tree);
  flush_to_disk(path);
}

// A user's own file of the same name has another inode. No name holds a slash.
std::string identity_of(const Path& entry) {
  struct stat status{};
  lstat(entry.c_str(), &status);
  return concat(status.st_ino, " ", entry.filename());
}

// The entries of `folder` that a move brought there before it was killed.
std::vector<Path> half_moved_entries(const Path& folder) {
  const Path staging = folder / kInnerStaging;
  std::error_code absent;
  if (!fs::exists(staging / kMoveList, absent) || list_folder(staging).size() == 1) return {};
  const std::vector<std::string> listed = split(read_file(staging / kMoveList, size_t{1} << 26U), '/');
  std::vector<Path> entries = list_folder(folder);
  std::erase_if(entries, [&listed](const Path& entry) { return std::ranges::count(listed, identity_of(entry)) == 0; });
  return entries;
}

void move_entries_up(const Path& staging, const Path& name) {
  std::vector<Path> entries = list_folder(staging);
  // Without these, nothing takes the folder for a model or for prepared data.
  std::ranges::stable_partition(entries, [](const Path& entry) {
    return entry.filename() != "config.json" && entry.filename() != "dataset.json";
  });
  std::vector<std::string> identities(entries.size());
  std::ranges::transform(entries, identities.begin(), identity_of);
  write_file_atomically(staging / kMoveList, join(identities, "/"));
  for (const Path& entry : entries) {
    if (rename(entry.c_str(), (staging.parent_path() / entry.filename()).c_str()) != 0) fail_to("write", name);
  }
  unlink((staging / kMoveList).c_str());
  rmdir(staging.c_str());
}

void require_vacant(const Path& path, const Path& name) {
  require(is_absent_or_empty_folder(path), name, " already exists and is not an empty folder; choose a new one");
}

}  // namespace

void write_file_atomically(const Path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

AtomicFile::AtomicFile(Path path) : path_(std::move(path)), target_(resolve(path_)) {
  std::error_code ignored;
  const fs::file_status status = fs::status(target_, ignored);
  require(!fs::exists(status) || fs::is_regular_file(status), "cannot write ", path_, ": it is not a regular file");
  static std::atomic<int64_t> serial = 0;
  while (descriptor_ < 0) {
    temporary_ = hidden_sibling(target_, concat(".", getpid(), "-", serial++, ".partial"));
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) fail_to("write", path_);
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) { write_at(end_, bytes); }

void AtomicFile::write_at(size_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", path_);
    bytes.remove_prefix(static_cast<size_t>(count));
    offset += static_cast<size_t>(count);
  }
  end_ = std::max(end_, offset);
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0) fail_to("write", path_);
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("write", path_);
  temporary_.clear();
  flush_to_disk(target_.parent_path());
}

void remove_unfinished_writes(const Path& path) {
  const Path start = hidden_sibling(resolve(path), ".");
  for (const Path& entry : list_folder(start.parent_path())) {
    if (entry.native().starts_with(start.native()) && entry.extension() == ".partial") unlink(entry.c_str());
  }
}

AtomicFolder::AtomicFolder(Path path) : name_(std::move(path)), path_(resolve(name_)) {
  require_vacant(path_, name_);
  std::error_code error;
  staging_ = fs::exists(path_, error) ? path_ / kInnerStaging : hidden_sibling(path_, ".partial");
  for (Path parent = path_.parent_path(); !fs::exists(parent, error) && !error; parent = parent.parent_path()) {
    created_parents_.push_back(parent);
  }
  try {
    claim_staging();
  } catch (...) {
    discard();
    throw;
  }
}

AtomicFolder::~AtomicFolder() { discard(); }

// The staging name is fixed, and locked while in use, so that the next attempt clears what a killed one left.
void AtomicFolder::claim_staging() {
  std::error_code error;
  fs::create_directories(staging_, error);
  if (error) fail_to("create", name_, error);
  lock_ = open(staging_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (lock_ < 0) fail_to("create", staging_);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(std::exchange(lock_, -1));
    fail("another process is writing ", name_);
  }
  std::vector<Path> left = half_moved_entries(path_);
  std::ranges::copy(list_folder(staging_), std::back_inserter(left));
  for (const Path& stale : left) {
    fs::remove_all(stale, error);
    if (error) fail_to("remove", stale, error);
  }
}

void AtomicFolder::discard() noexcept {
  if (lock_ >= 0) {
    std::error_code ignored;
    // A move that failed midway leaves its list, by which the next attempt clears up.
    if (!fs::exists(staging_ / kMoveList, ignored)) fs::remove_all(staging_, ignored);
    close(std::exchange(lock_, -1));
  }
  for (const Path& parent : created_parents_) rmdir(parent.c_str());
}

void AtomicFolder::commit() {
  flush_tree(staging_);
  require_vacant(path_, name_);
  if (staging_.parent_path() == path_) {
    move_entries_up(staging_, name_);
  } else if (rename(staging_.c_str(), path_.c_str()) != 0) {
    fail_to("write", name_);
  }
  close(std::exchange(lock_, -1));
  flush_to_disk(staging_.parent_path());
  for (const Path& parent : std::exchange(created_parents_, {})) flush_to_disk(parent.parent_path());
}

bool is_absent_or_empty_folder(const Path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) return true;
  if (error) fail_to("reach", path, error);
  if (!fs::is_directory(status)) return false;
  const std::vector<Path> left = half_moved_entries(path);
  return std::ranges::all_of(list_folder(path), [&left](const Path& entry) {
    return entry.filename() == kInnerStaging || std::ranges::count(left, entry) > 0;
  });
}

bool is_half_filled(const Path& folder) { return !half_moved_entries(folder).empty(); }

}  // namespace depthroute
