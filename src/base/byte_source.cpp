#include "base/byte_source.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file_error.h"

namespace depthroute {
namespace {

class FileSource final : public ByteSource {
 public:
  explicit FileSource(const Path& path)
      : name_(path == "-" ? "standard input" : path.string()),
        descriptor_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail_to("read", path);
  }
  ~FileSource() override { close(descriptor_); }

  size_t read(std::span<char> buffer) override {
    while (true) {
      const ssize_t count = ::read(descriptor_, buffer.data(), buffer.size());
      if (count >= 0) return static_cast<size_t>(count);
      const int reason = errno;
      if (reason != EINTR) fail_to("read", name_, reason);
    }
  }

  std::string name() const override { return name_; }

 private:
  std::string name_;
  int descriptor_;
};

}  // namespace

std::unique_ptr<ByteSource> open_bytes(const Path& path) { return std::make_unique<FileSource>(path); }

}  // namespace depthroute
