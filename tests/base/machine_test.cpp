#include "base/machine.h"

#include <sys/mman.h>

#include <cstring>
#include <vector>

#include "support/scratch.h"

namespace depthroute {
namespace {

using testing::Scratch;

const std::vector<int> kEightCpus{0, 1, 2, 3, 4, 5, 6, 7};

TEST(AvailableCores, CountsThreadsOfOneCoreOnce) {
  const Scratch root;
  EXPECT_EQ(available_cores(kEightCpus, root.path()), 8);
  for (const int cpu : kEightCpus) {
    root.write(concat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"),
               concat(cpu % 4, ",", cpu % 4 + 4, "\n"));
  }
  EXPECT_EQ(available_cores(kEightCpus, root.path()), 4);
  EXPECT_EQ(available_cores({0, 4, 5}, root.path()), 2);
}

TEST(AvailableCores, ObeysTheTightestVersion2Quota) {
  const Scratch root;
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(available_cores(kEightCpus, root.path()), 8);
  root.write("sys/fs/cgroup/pod/cpu.max", "350000 100000\n");
  EXPECT_EQ(available_cores(kEightCpus, root.path()), 3);
  root.write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(available_cores(kEightCpus, root.path()), 1);
}

TEST(ShareOfCores, IsDividedOnlyAmongProcessesOnTheSameCpus) {
  const Scratch root;
  const std::vector<int> low{0, 1, 2, 3};
  const std::vector<int> high{4, 5, 6, 7};
  EXPECT_EQ(share_of_cores(kEightCpus, {kEightCpus, kEightCpus}, root.path()), 4);
  EXPECT_EQ(share_of_cores(low, {low, high}, root.path()), 4);
  EXPECT_EQ(share_of_cores(low, {low, low}, root.path()), 2);
  EXPECT_EQ(share_of_cores(high, {low, low, high, high}, root.path()), 2);
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "400000 100000\n");
  EXPECT_EQ(share_of_cores(low, {low, high}, root.path()), 2);
}

TEST(AvailableCores, ObeysAVersion1QuotaAtTheMountPoint) {
  const Scratch root;
  root.write("proc/self/cgroup", "5:cpuset:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(available_cores(kEightCpus, root.path()), 8);
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(available_cores(kEightCpus, root.path()), 2);
}

TEST(UsableMemory, ObeysTheTightestLimitOfEitherVersion) {
  const Scratch root;
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  EXPECT_GT(container_memory_limit(root.path()), 1e30);
  root.write("sys/fs/cgroup/pod/memory.max", "8589934592\n");
  EXPECT_EQ(container_memory_limit(root.path()), 8589934592.0);
  root.write("proc/self/cgroup", "9:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
  EXPECT_EQ(container_memory_limit(root.path()), 1073741824.0);
}

TEST(PeakMemory, RemembersFreedMemoryUntilItIsReset) {
  if (!std::ofstream("/proc/self/clear_refs")) GTEST_SKIP() << "this kernel cannot reset the peak";
  constexpr int64_t kBytes = 64 << 20;
  reset_peak_memory();
  const int64_t before = peak_memory_bytes();
  void* block = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(block, MAP_FAILED);
  std::memset(block, 1, kBytes);
  munmap(block, kBytes);
  EXPECT_GT(peak_memory_bytes(), before + kBytes / 2);
  reset_peak_memory();
  EXPECT_LT(peak_memory_bytes(), before + kBytes / 2);
}

}  // namespace
}  // namespace depthroute
