#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/byte_source.h"
#include "base/file_error.h"
#include "base/placeholder.h"
#include "base/strings.h"
#include "base/text_reader.h"

namespace depthroute {
namespace {

void require_within(size_t size, size_t limit, const Path& path) {
  if (size > limit) fail(path, " is larger than the limit of ", format_bytes(static_cast<int64_t>(limit)));
}

// Refuses a large file before reading any of it. Pipes have no size.
size_t checked_size(const Path& path, size_t limit) {
  std::error_code no_size;
  const size_t size = std::filesystem::file_size(path, no_size);
  if (no_size) return 0;
  require_within(size, limit, path);
  return size;
}

}  // namespace

std::string read_file(const Path& path, size_t limit) {
  const auto source = open_bytes(path);
  std::string bytes;
  bytes.reserve(checked_size(path, limit));
  std::vector<char> block(size_t{64} << 10U);
  while (const size_t count = source->read(block)) {
    require_within(bytes.size() + count, limit, path);
    bytes.append(block.data(), count);
  }
  return bytes;
}

std::string read_text_file(const Path& path, size_t limit) {
  TextReader reader(open_bytes(path), {}, TextUse::settings);
  std::string text;
  text.reserve(checked_size(path, limit));
  while (reader.read(text)) require_within(text.size(), limit, path);
  require(text.find('\0') == std::string::npos, reader.name(), " is binary data, not text");
  require_not_placeholder(text, reader.name());
  return text;
}

std::vector<Path> list_folder(const Path& folder) {
  std::vector<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error) fail_to("list", folder, error);
  std::ranges::sort(entries, {}, &Path::native);
  return entries;
}

MappedFile::MappedFile(const Path& path) {
  // O_NONBLOCK, so that a named pipe is refused without waiting for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_to("read", path);
  struct stat status{};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const size_t size = regular ? static_cast<size_t>(status.st_size) : 0;
  const void* address = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int reason = errno;
  close(descriptor);
  if (S_ISDIR(status.st_mode)) fail_to("read", path, EISDIR);
  require(regular, "cannot read ", path, ": it is not a regular file");
  if (address == MAP_FAILED) fail_to("map", path, reason);
  bytes_ = {static_cast<const char*>(address), size};
}

void MappedFile::release(std::span<const std::byte> part) const {
  // The system maps a touched page's neighbours too, up to a huge page.
  constexpr size_t kMargin = size_t{2} << 20U;
  const auto offset = static_cast<size_t>(reinterpret_cast<const char*>(part.data()) - bytes_.data());
  const size_t begin = (std::max(offset, kMargin) - kMargin) / kMargin * kMargin;
  const size_t end = std::min(offset + part.size() + kMargin, bytes_.size());
  madvise(const_cast<char*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

}  // namespace depthroute
