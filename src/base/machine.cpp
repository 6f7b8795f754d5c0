#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <limits>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/progress.h"
#include "base/strings.h"

namespace depthroute {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// Empty for a file that this kernel or container lacks.
std::vector<std::string> lines_of(const Path& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

std::string first_line(const Path& path) {
  const std::vector<std::string> lines = lines_of(path);
  return lines.empty() ? "" : lines.front();
}

// The value of the first "key: value" line.
std::optional<std::string> find_field(const Path& path, std::string_view key) {
  for (const std::string_view line : lines_of(path)) {
    const size_t colon = line.find(':');
    if (colon != std::string_view::npos && trim(line.substr(0, colon)) == key) {
      return std::string(trim(line.substr(colon + 1)));
    }
  }
  return std::nullopt;
}

std::optional<int64_t> memory_field(std::string_view key) {
  const auto kibibytes = parse_integer(split(find_field("/proc/self/status", key).value_or(""), ' ').front());
  return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
}

// Threads of one core list the same siblings.
size_t count_physical_cores(const std::vector<int>& cpus, const Path& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string siblings =
        first_line(root / concat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return cores.size();
}

// "max" (version 2) and -1 (version 1) mean no limit.
double quota_of_group(const Path& group) {
  std::vector<std::string> fields = split(first_line(group / "cpu.max"), ' ');
  if (fields.size() != 2) fields = {first_line(group / "cpu.cfs_quota_us"), first_line(group / "cpu.cfs_period_us")};
  const double quota = parse_real(fields[0]).value_or(0);
  const double period = parse_real(fields[1]).value_or(0);
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

// Version 2 writes "max" for no limit, and version 1 a huge number.
double memory_of_group(const Path& group) {
  const auto limit = [&](const char* file) { return parse_real(first_line(group / file)).value_or(kUnlimited); };
  return std::min(limit("memory.max"), limit("memory.limit_in_bytes"));
}

using LimitOfGroup = double (*)(const Path&);

// Every ancestor limits a group. A container may see its own group at the mount point, whatever its name outside.
double tightest_along(Path folder, const Path& group, LimitOfGroup limit_of) {
  double limit = limit_of(folder);
  for (const Path& part : group.relative_path()) limit = std::min(limit, limit_of(folder /= part));
  return limit;
}

double container_limit(const Path& root, const std::string& controller, LimitOfGroup limit_of) {
  const Path mounts = root / "sys/fs/cgroup";
  double limit = kUnlimited;
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {
    const std::vector<std::string> fields = split(line, ':');  // id:controllers:group
    if (fields.size() < 3) continue;
    const Path group = line.substr(fields[0].size() + fields[1].size() + 2);
    if (fields[1].empty()) limit = std::min(limit, tightest_along(mounts, group, limit_of));
    if (std::ranges::count(split(fields[1], ','), controller) > 0) {
      limit = std::min({limit, tightest_along(mounts / fields[1], group, limit_of),
                        tightest_along(mounts / controller, group, limit_of)});
    }
  }
  return limit;
}

}  // namespace

std::vector<int> cpu_affinity() {
  std::array<cpu_set_t, 8> mask{};  // one set holds only 1,024 processors
  const bool known = sched_getaffinity(0, sizeof(mask), mask.data()) == 0;
  const size_t count = known ? mask.size() * CPU_SETSIZE : std::thread::hardware_concurrency();
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < count; ++cpu) {
    if (!known || CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

int available_cores(const std::vector<int>& allowed_cpus, const Path& root) {
  // Rounds down, since one throttled thread stalls all the others at the next barrier.
  const double cores = std::min(static_cast<double>(count_physical_cores(allowed_cpus, root)),
                                container_limit(root, "cpu", quota_of_group));
  return std::max(1, static_cast<int>(std::floor(cores)));
}

int available_cores() { return available_cores(cpu_affinity(), "/"); }

int share_of_cores(const std::vector<int>& own_cpus, const std::vector<std::vector<int>>& all_masks, const Path& root) {
  std::vector<int> all_cpus;
  int sharers = 0;
  for (const std::vector<int>& mask : all_masks) {
    all_cpus.insert(all_cpus.end(), mask.begin(), mask.end());
    if (std::ranges::find_first_of(mask, own_cpus) != mask.end()) ++sharers;
  }
  // The second bound is for a container's quota, which all share wherever they run.
  return std::max(1, std::min(available_cores(own_cpus, root) / std::max(1, sharers),
                              available_cores(all_cpus, root) / static_cast<int>(all_masks.size())));
}

double container_memory_limit(const Path& root) { return container_limit(root, "memory", memory_of_group); }

int64_t usable_memory_bytes(int64_t processes) {
  const auto physical = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  double bytes = std::min(physical, container_memory_limit("/"));
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) continue;
    bytes = std::min(bytes, static_cast<double>(processes) * static_cast<double>(limit.rlim_cur));
  }
  return static_cast<int64_t>(bytes);
}

int64_t resident_memory_bytes() { return memory_field("VmRSS").value_or(0); }

int64_t peak_memory_bytes() {
  if (const auto peak = memory_field("VmHWM")) return *peak;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

void reset_peak_memory() {
  std::ofstream file("/proc/self/clear_refs");
  file << "5" << std::flush;
  if (file.good()) return;
  static std::once_flag warned;
  std::call_once(warned, [] {
    warn("cannot write /proc/self/clear_refs, so each peak memory includes all that this process did before");
  });
}

std::string processor_name() { return find_field("/proc/cpuinfo", "model name").value_or("unknown processor"); }

}  // namespace depthroute
