#pragma once

#include <sys/stat.h>

#include <cstdint>

namespace depthroute {

// What changes when a file is written to.
struct FileStamp {
  int64_t bytes = 0;
  int64_t seconds = 0;
  int64_t nanoseconds = 0;

  static FileStamp of(const struct stat& status) {
    return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }
  bool operator==(const FileStamp&) const = default;
};

}  // namespace depthroute
