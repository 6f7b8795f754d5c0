#pragma once

// Time and memory on the device that trains. The CPU's memory is the machine's, and the process's resident part of it.

#include <c10/core/Device.h>
#include <c10/core/Event.h>

#include <cstdint>
#include <optional>

#include "base/progress.h"

namespace depthroute {

// Whether the device works through a queue, behind the host.
bool runs_behind(c10::Device device);
void wait_for(c10::Device device);

// Times the work that the device is given between its construction and stop(), without holding up the host.
class DeviceStopwatch {
 public:
  explicit DeviceStopwatch(c10::Device device);

  void stop();
  // Waits until that work is done.
  double seconds() const;

 private:
  c10::Device device_;
  Stopwatch on_host_;
  double host_seconds_ = 0;
  std::optional<c10::Event> start_;
  std::optional<c10::Event> end_;
};

int64_t memory_bytes_of(c10::Device device);
// On an accelerator, the most that tensors have taken.
int64_t peak_memory_bytes(c10::Device device);
// Also gives back the memory that is cached for reuse.
void reset_peak_memory(c10::Device device);

}  // namespace depthroute
