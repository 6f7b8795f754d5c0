#include "ops/device.h"

#include <ATen/DeviceAccelerator.h>

#include "base/machine.h"
#include "ops/runtime.h"

namespace depthroute {
namespace {

c10::DeviceIndex index_of(c10::Device device) {
  return device.has_index() ? device.index() : at::accelerator::getDeviceIndex();
}

c10::Event mark_queue(c10::Device device) {
  c10::Event event(device.type(), c10::EventFlag::BACKEND_DEFAULT);  // the flag that allows timing
  event.record(at::accelerator::getCurrentStream(index_of(device)));
  return event;
}

}  // namespace

bool runs_behind(c10::Device device) { return at::isAccelerator(device.type()); }

void wait_for(c10::Device device) {
  if (runs_behind(device)) at::accelerator::synchronizeDevice(index_of(device));
}

DeviceStopwatch::DeviceStopwatch(c10::Device device) : device_(device) {
  if (runs_behind(device)) start_ = mark_queue(device);
}

void DeviceStopwatch::stop() {
  host_seconds_ = on_host_.seconds();
  if (start_) end_ = mark_queue(device_);
}

double DeviceStopwatch::seconds() const {
  if (!end_) return host_seconds_;
  end_->synchronize();
  return start_->elapsedTime(*end_) / 1000;
}

int64_t memory_bytes_of(c10::Device device) {
  if (!runs_behind(device)) return usable_memory_bytes();
  return static_cast<int64_t>(at::accelerator::getMemoryInfo(index_of(device)).second);
}

int64_t peak_memory_bytes(c10::Device device) {
  if (!runs_behind(device)) return peak_memory_bytes();
  constexpr auto kAllSizes = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return at::accelerator::getDeviceStats(index_of(device)).allocated_bytes[kAllSizes].peak;
}

void reset_peak_memory(c10::Device device) {
  if (runs_behind(device)) {
    at::accelerator::emptyCache();
    at::accelerator::resetPeakStats(index_of(device));
  } else {
    ops::release_free_buffers();
    reset_peak_memory();
  }
}

}  // namespace depthroute
