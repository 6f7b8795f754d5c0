#include "base/lines.h"

#include <optional>

#include "base/error.h"
#include "base/strings.h"

namespace depthroute {

struct LineReader::State {
  std::optional<TextReader> owned;
  TextReader* text = nullptr;
  std::string buffer;
  size_t start = 0;
  int64_t number = 0;
  bool warned = false;

  // Valid until the next call.
  std::optional<std::string_view> take_line() {
    size_t end = buffer.find('\n', start);
    while (end == std::string::npos) {
      buffer.erase(0, start);
      start = 0;
      const size_t searched = buffer.size();
      if (searched > kMaxLineBytes) fail(text->name(), ":", number + 1, ": the line is longer than the limit of 1 GiB");
      if (!text->read(buffer)) {
        if (buffer.empty()) return std::nullopt;
        buffer += '\n';
      }
      end = buffer.find('\n', searched);
    }
    const std::string_view line = std::string_view(buffer).substr(start, end - start);
    start = end + 1;
    ++number;
    return line;
  }

  void warn_once_if_guessed() {
    if (!owned || warned || owned->guessed_bytes() == 0) return;
    owned->warn_if_guessed();
    warned = true;
  }
};

LineReader::LineReader(const Path& path) : state_(std::make_unique<State>()) {
  state_->text = &state_->owned.emplace(open_bytes(path));
}

LineReader::LineReader(TextReader& text) : state_(std::make_unique<State>()) { state_->text = &text; }

LineReader::~LineReader() = default;

bool LineReader::next(std::string& line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (auto found = state_->take_line()) {
    // Files joined with `cat` carry their marks into the middle.
    if (found->starts_with(kByteOrderMark)) found->remove_prefix(kByteOrderMark.size());
    if (trim(*found).empty()) continue;
    if (found->find('\0') != std::string_view::npos) fail(origin(), ": this is binary data, not text");
    state_->warn_once_if_guessed();
    line = *found;
    return true;
  }
  return false;
}

std::string LineReader::origin() const { return state_->text->name() + ":" + std::to_string(state_->number); }

}  // namespace depthroute
