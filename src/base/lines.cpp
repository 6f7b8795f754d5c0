#include "base/lines.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {

bool LineReader::next(std::string& line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (auto found = take_line()) {
    // Files joined with `cat` carry their marks into the middle.
    if (found->starts_with(kByteOrderMark)) found->remove_prefix(kByteOrderMark.size());
    if (trim(*found).empty()) continue;
    line = *found;
    return true;
  }
  return false;
}

std::string LineReader::origin() const { return text_->name() + ":" + std::to_string(number_); }

std::optional<std::string_view> LineReader::take_line() {
  size_t end = find_end(start_);
  while (end == buffer_.size()) {
    buffer_.erase(0, start_);
    start_ = 0;
    const size_t searched = buffer_.size();
    if (!text_->read(buffer_)) {
      if (buffer_.empty()) return std::nullopt;
      buffer_ += '\n';
    }
    end = find_end(searched);
  }
  const std::string_view line = std::string_view(buffer_).substr(start_, end - start_);
  start_ = end + 1;
  ++number_;
  return line;
}

// The line's end, or the buffer's. It judges each part as it comes, so that an endless line is not read whole.
size_t LineReader::find_end(size_t from) const {
  const size_t end = std::min(buffer_.find('\n', from), buffer_.size());
  if (std::string_view(buffer_).substr(from, end - from).find('\0') != std::string_view::npos) {
    fail(text_->name(), ":", number_ + 1, ": this is binary data, not text; if it is UTF-16, give --encoding utf-16le");
  }
  if (end - start_ > kMaxLineBytes) {
    fail(text_->name(), ":", number_ + 1, ": the line is longer than the limit of ", format_bytes(kMaxLineBytes));
  }
  return end;
}

}  // namespace depthroute
