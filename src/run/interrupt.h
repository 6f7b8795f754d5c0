#pragma once

#include <array>
#include <csignal>
#include <string>

#include "base/error.h"

namespace depthroute {

// Work that stopped cleanly on a signal. The program should then end as that signal would have ended it.
class Interrupted : public Error {
 public:
  Interrupted(int signal, const std::string& message) : Error(message), signal_(signal) {}
  int signal() const { return signal_; }

 private:
  int signal_;
};

// While it lives, SIGINT, SIGTERM and SIGHUP are only noted. Another, a second or more later, ends the process at once.
// SIGPIPE is ignored, since Ctrl-C also ends the `tee` that the progress goes to. Guards may nest.
class InterruptGuard {
 public:
  InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard();

  // The signal that has arrived, or 0.
  static int received();

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGPIPE};

  std::array<struct sigaction, kSignals.size()> previous_{};
};

}  // namespace depthroute
