#include "core/cpu_count.h"

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

namespace atb::core {
namespace {

/// `cpus`, or fewer if this folder sets a quota. "max" (v2) and −1 (v1) mean that it sets none.
int limit_to_folder(int cpus, const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return cpus;
  // Rounded down: a thread that is throttled in mid-step holds up all the others.
  return static_cast<int>(std::clamp<std::int64_t>(quota / period, 1, cpus));
}

/// The same for a cgroup and each one above it. In a container the mount is often the group itself,
/// and the path that /proc gives does not exist below it.
int limit_to_group(int cpus, const std::string& mount, std::string path) {
  for (; path.find('/') != std::string::npos; path.resize(path.rfind('/'))) {
    cpus = limit_to_folder(cpus, mount + path);
  }
  return limit_to_folder(cpus, mount);
}

int cpus_in_affinity() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

int limit_to_quota(int cpus, const std::string& root) {
  std::string v1_path;
  std::string v2_path;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // id:controller,controller:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = ',' + line.substr(first + 1, second - first - 1) + ',';
    if (controllers == ",,") v2_path = line.substr(second + 1);
    if (controllers.find(",cpu,") != std::string::npos) v1_path = line.substr(second + 1);
  }
  cpus = limit_to_group(cpus, root + "/sys/fs/cgroup", v2_path);
  cpus = limit_to_group(cpus, root + "/sys/fs/cgroup/cpu,cpuacct", v1_path);
  return limit_to_group(cpus, root + "/sys/fs/cgroup/cpu", v1_path);
}

int default_thread_count() { return limit_to_quota(cpus_in_affinity()); }

}  // namespace atb::core
