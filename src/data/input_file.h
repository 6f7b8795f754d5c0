#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/file_stamp.h"
#include "base/files.h"

namespace depthroute {

// A file that is read at any offset for as long as a run lasts. It outlives its removal or replacement, and reading it
// after it was written to is an Error. A memory map would give the new bytes, or SIGBUS.
class InputFile {
 public:
  explicit InputFile(Path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const Path& path() const { return path_; }
  size_t size() const { return static_cast<size_t>(stamp_.bytes); }
  // Thread-safe.
  void read(size_t offset, std::span<std::byte> bytes) const;
  std::string read_at_most(size_t offset, size_t bytes) const;

 private:
  Path path_;
  int descriptor_;
  FileStamp stamp_;
};

}  // namespace depthroute
