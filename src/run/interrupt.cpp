#include "run/interrupt.h"

#include <atomic>
#include <cstdint>
#include <ctime>

namespace depthroute {
namespace {

std::atomic<int> living_guards = 0;
std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_signal_ms = 0;

int64_t monotonic_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
}

// Launchers often signal a process and then its group, which must not count as the user insisting.
void note_signal(int signal) {
  if (first_signal == 0) {
    first_signal_ms = monotonic_ms();
    first_signal = signal;
  } else if (monotonic_ms() - first_signal_ms >= 1000) {
    static_cast<void>(std::signal(signal, SIG_DFL));
    static_cast<void>(std::raise(signal));
  }
}

}  // namespace

InterruptGuard::InterruptGuard() {
  if (living_guards++ == 0) first_signal = 0;
  for (size_t index = 0; index < kSignals.size(); ++index) {
    const int signal = kSignals[index];
    sigaction(signal, nullptr, &previous_[index]);
    const bool is_under_nohup = signal == SIGHUP && previous_[index].sa_handler == SIG_IGN;
    struct sigaction action{};
    action.sa_handler = signal == SIGPIPE || is_under_nohup ? SIG_IGN : note_signal;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

InterruptGuard::~InterruptGuard() {
  for (size_t index = 0; index < kSignals.size(); ++index) sigaction(kSignals[index], &previous_[index], nullptr);
  --living_guards;
}

int InterruptGuard::received() { return first_signal; }

}  // namespace depthroute
