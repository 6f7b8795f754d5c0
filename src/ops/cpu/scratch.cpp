#include "ops/cpu/scratch.h"

#include <c10/core/CPUAllocator.h>

#include <vector>

namespace depthroute::ops::cpu {
namespace {

constexpr size_t kLargestKept = size_t{1} << 20U;

struct Slot {
  c10::DataPtr memory;
  size_t bytes = 0;
};

// Scopes nest, so the slots in use form a stack.
thread_local std::vector<Slot> slots;
thread_local size_t slots_in_use = 0;

}  // namespace

Scratch::Scratch(int64_t floats) {
  const size_t bytes = static_cast<size_t>(floats) * sizeof(float);
  if (slots_in_use == slots.size()) slots.emplace_back();
  Slot& slot = slots[slots_in_use];
  if (slot.bytes < bytes) slot = {c10::GetCPUAllocator()->allocate(bytes), bytes};
  data_ = static_cast<float*>(slot.memory.get());
  ++slots_in_use;
}

Scratch::~Scratch() {
  Slot& slot = slots[--slots_in_use];
  if (slot.bytes > kLargestKept) slot = {};
}

}  // namespace depthroute::ops::cpu
