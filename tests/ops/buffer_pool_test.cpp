#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>

#include <vector>

#include "base/random.h"
#include "ops/runtime.h"

namespace depthroute::ops {
namespace {

TEST(BufferPool, NeverHandsOutMemoryTwiceAndMergesWhatIsFreed) {
  install_buffer_pool();
  constexpr int64_t kLarge = int64_t{1} << 28;
  const void* const first_address = at::empty({kLarge}, at::kByte).data_ptr();
  Random random(1);
  std::vector<at::Tensor> live(40);
  for (int64_t turn = 0; turn < 400; ++turn) {
    const int64_t slot = random.below(std::ssize(live));
    if (live[slot].defined()) {
      EXPECT_TRUE(live[slot].eq(slot).all().item<bool>());
    }
    live[slot] = at::empty({1 + random.below(300000)}, at::kByte).fill_(slot);
    if (turn % 100 == 0) release_free_buffers();
  }
  live.clear();
  EXPECT_EQ(at::empty({kLarge}, at::kByte).data_ptr(), first_address);
}

// oneDNN allocates this way, and aborts the program if it cannot.
TEST(BufferPool, ServesRawAllocations) {
  install_buffer_pool();
  for (const size_t bytes : {100, 1000000}) {
    void* const memory = c10::GetCPUAllocator()->raw_allocate(bytes);
    EXPECT_NE(memory, nullptr);
    c10::GetCPUAllocator()->raw_deallocate(memory);
  }
}

}  // namespace
}  // namespace depthroute::ops
