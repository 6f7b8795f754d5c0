#pragma once

#include <string_view>

#include "base/files.h"

namespace depthroute {

// A file that grows while others watch it. It is created if it is absent.
class AppendedFile {
 public:
  explicit AppendedFile(Path path);
  AppendedFile(const AppendedFile&) = delete;
  AppendedFile& operator=(const AppendedFile&) = delete;
  ~AppendedFile();

  void append(std::string_view bytes) const;
  // Puts the bytes on disk.
  void sync() const;

 private:
  Path path_;
  int descriptor_;
};

}  // namespace depthroute
