#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace depthroute {

using Path = std::filesystem::path;

// Every failure here is an Error that names the path and the system's reason.

// The bytes of a file or pipe. One larger than `limit` is refused.
std::string read_file(const Path& path, size_t limit);

// Like read_file, but as UTF-8 however an editor saved it: drops a byte-order mark and converts UTF-16.
std::string read_text_file(const Path& path, size_t limit);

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
  Path temporary_;
  int descriptor_ = -1;
};

// A folder that is filled under a temporary name and appears whole on commit, or not at all.
// `path` must be absent or an empty folder.
class AtomicFolder {
 public:
  explicit AtomicFolder(Path path);
  AtomicFolder(const AtomicFolder&) = delete;
  AtomicFolder& operator=(const AtomicFolder&) = delete;
  ~AtomicFolder();

  const Path& staging() const { return staging_; }
  void commit();

 private:
  Path path_;
  Path staging_;
};

bool is_absent_or_empty_folder(const Path& path);

// A read-only memory map.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

}  // namespace depthroute
