#include "base/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <mutex>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "base/quiet.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr double kSecondsBetweenBars = 0.1;
constexpr double kSecondsBetweenLines = 10;
constexpr size_t kBarCells = 20;

bool is_quiet = false;

// The one owner of stderr: a bar stays on the last line, and messages scroll above it.
class Console {
 public:
  static Console& instance() {
    static Console console;
    return console;
  }

  void print_line(std::string_view line) {
    const std::scoped_lock lock(mutex_);
    write(concat(bar_.empty() ? "" : kEraseLine, line, "\n", bar_));
  }

  // An empty bar clears the line.
  void show_bar(std::string bar) {
    const std::scoped_lock lock(mutex_);
    if (bar.empty() && bar_.empty()) return;
    bar_ = std::move(bar);
    write(concat(kEraseLine, bar_));
  }

 private:
  static constexpr std::string_view kEraseLine = "\r\x1b[K";

  static void write(const std::string& text) {
    if (!is_quiet) std::fwrite(text.data(), 1, text.size(), stderr);
  }

  std::mutex mutex_;
  std::string bar_;
};

// A bar that wrapped could not be erased.
std::string fit_to_terminal(std::string line) {
  winsize window{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  size_t end = (known ? window.ws_col : 80U) - 1U;
  if (line.size() <= end) return line;
  while (end > 0 && (static_cast<unsigned char>(line[end]) & 0xC0U) == 0x80) --end;
  line.resize(end);
  return line;
}

std::string draw_bar(double fraction) {
  const auto filled = static_cast<size_t>(fraction * kBarCells);
  return concat("[", std::string(filled, '='), std::string(kBarCells - filled, ' '), "] ");
}

}  // namespace

void keep_quiet() {
  // Never destroyed, since std::cout is flushed at the very end.
  static auto* const nowhere = new std::stringbuf;
  std::cout.rdbuf(nowhere);
  is_quiet = true;
}

void notify(std::string_view message) { Console::instance().print_line(printable(message)); }

void warn(std::string_view message) { notify(concat("warning: ", message)); }

Progress::Progress(std::string label, int64_t total, int64_t already_done)
    : label_(std::move(label)), total_(total), already_done_(already_done) {}

Progress::~Progress() { Console::instance().show_bar({}); }

void Progress::update(int64_t done, std::string_view detail) {
  static const bool on_terminal = isatty(STDERR_FILENO) != 0;
  const double now = stopwatch_.seconds();
  if (now - last_shown_ < (on_terminal ? kSecondsBetweenBars : kSecondsBetweenLines)) return;
  last_shown_ = now;

  std::string line = label_ + " ";
  if (total_ > 0) {
    const double fraction = std::clamp(static_cast<double>(done) / static_cast<double>(total_), 0.0, 1.0);
    line += concat(on_terminal ? draw_bar(fraction) : "", static_cast<int>(100 * fraction), "%  ");
  }
  if (!detail.empty()) line += concat(detail, "  ");
  if (done > already_done_ && done < total_) {
    const double left = now * static_cast<double>(total_ - done) / static_cast<double>(done - already_done_);
    line += format_duration(left) + " left";
  }
  if (on_terminal) {
    Console::instance().show_bar(fit_to_terminal(printable(line)));
  } else {
    notify(trim(line));
  }
}

}  // namespace depthroute
