#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace depthroute {

// The logical CPUs that this process may run on.
std::vector<int> cpu_affinity();
// Physical cores that this process may use, within its affinity mask and its container's CPU quota.
int available_cores();
// The same for a given affinity mask, with /proc and /sys looked up under `root`.
int available_cores(const std::vector<int>& allowed_cpus, const std::filesystem::path& root);
// One process's share of them, given the masks of all the processes that divide the machine, its own among them.
int share_of_cores(const std::vector<int>& own_cpus, const std::vector<std::vector<int>>& all_masks,
                   const std::filesystem::path& root = "/");

// What so many processes like this one may use together: the machine's memory, or less under a limit.
int64_t usable_memory_bytes(int64_t processes = 1);
// The container's limit, with /proc and /sys looked up under `root`. Infinite if there is none.
double container_memory_limit(const std::filesystem::path& root);

int64_t resident_memory_bytes();
// The most resident memory that this process has held since it began or since reset_peak_memory.
int64_t peak_memory_bytes();
void reset_peak_memory();

std::string processor_name();

}  // namespace depthroute
