#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace depthroute {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// One line on stderr, which never tears a progress bar.
void notify(std::string_view message);
void warn(std::string_view message);

// Progress on stderr with the time left: a bar on a terminal, occasional plain lines elsewhere.
// A total of 0 stands for an unknown one.
class Progress {
 public:
  Progress(std::string label, int64_t total, int64_t already_done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(int64_t done, std::string_view detail = {});

 private:
  std::string label_;
  int64_t total_;
  int64_t already_done_;
  Stopwatch stopwatch_;
  double last_shown_ = 0;
};

}  // namespace depthroute
