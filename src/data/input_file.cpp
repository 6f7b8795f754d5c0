#include "data/input_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/file_error.h"

namespace depthroute {
namespace {

int open_for_long(const Path& path) {
  // A data set may have more shards than the usual soft limit of 1,024 open files.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  // O_NONBLOCK, so that a named pipe is refused without waiting for its writer.
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

}  // namespace

InputFile::InputFile(Path path) : path_(std::move(path)), descriptor_(open_for_long(path_)) {
  if (descriptor_ < 0) fail_to("read", path_);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    if (S_ISDIR(status.st_mode)) fail_to("read", path_, EISDIR);
    fail("cannot read ", path_, ": it is not a regular file");
  }
  stamp_ = FileStamp::of(status);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(size_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read", path_);
    if (count == 0) break;
    bytes = bytes.subspan(static_cast<size_t>(count));
    offset += static_cast<size_t>(count);
  }
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_to("read", path_);
  require(bytes.empty() && FileStamp::of(status) == stamp_, path_, " changed while it was in use");
}

std::string InputFile::read_at_most(size_t offset, size_t bytes) const {
  std::string found(std::min(bytes, size() - std::min(offset, size())), '\0');
  read(offset, std::as_writable_bytes(std::span(found)));
  return found;
}

}  // namespace depthroute
