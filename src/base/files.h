#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace depthroute {

using Path = std::filesystem::path;

// Every failure here is an Error that names the path and the system's reason.

// The bytes of a file or pipe. One larger than `limit` is refused.
std::string read_file(const Path& path, size_t limit);

// Like read_file, for text in UTF-8 or with a byte-order mark. Line ends are kept.
std::string read_text_file(const Path& path, size_t limit);

// The paths of a folder's entries, sorted by their bytes.
std::vector<Path> list_folder(const Path& folder);

void write_file_atomically(const Path& path, std::string_view bytes);

// Writes beside `path` and renames on commit. Without a commit, `path` is left as it was.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void write_at(size_t offset, std::string_view bytes);
  void commit();

 private:
  Path path_;
  Path target_;  // `path_` with symbolic links followed
  Path temporary_;
  size_t end_ = 0;
  int descriptor_ = -1;
};

// Removes what the AtomicFiles of killed processes left beside `path`. No other process may be writing it.
void remove_unfinished_writes(const Path& path);

// A folder that is filled under a temporary name and appears whole on commit, or not at all.
// `path` must be absent or an empty folder. Missing parents are created. A folder that exists is kept, since it may be
// a mount point or a shell's working directory, and the finished entries are moved into it. The file that readers look
// for comes last, and what a killed move left is cleared by the next AtomicFolder.
class AtomicFolder {
 public:
  explicit AtomicFolder(Path path);
  AtomicFolder(const AtomicFolder&) = delete;
  AtomicFolder& operator=(const AtomicFolder&) = delete;
  ~AtomicFolder();

  const Path& staging() const { return staging_; }
  void commit();

 private:
  void claim_staging();
  void discard() noexcept;

  Path name_;  // as the user wrote it
  Path path_;
  Path staging_;
  std::vector<Path> created_parents_;
  int lock_ = -1;
};

// What a killed AtomicFolder left behind does not count as content.
bool is_absent_or_empty_folder(const Path& path);
// Whether an AtomicFolder was killed while it moved its entries into `folder`.
bool is_half_filled(const Path& folder);

// A read-only memory map.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  // Stops counting the pages around `part` as this process's memory. They stay readable, and in the system's cache.
  void release(std::span<const std::byte> part) const;

 private:
  std::string_view bytes_;
};

}  // namespace depthroute
