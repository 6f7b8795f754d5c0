#include "run/appended_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "base/file_error.h"

namespace depthroute {

AppendedFile::AppendedFile(Path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to("write", path_);
}

AppendedFile::~AppendedFile() { close(descriptor_); }

void AppendedFile::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) fail_to("write", path_);
    bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void AppendedFile::sync() const {
  if (fsync(descriptor_) != 0) fail_to("write", path_);
}

}  // namespace depthroute
