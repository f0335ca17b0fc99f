#pragma once

#include <string>

namespace atb::core {

/// How many threads this process can keep busy: `cpus`, or fewer if a cgroup (v1 or v2) of this
/// process or one above it has a smaller quota. /proc and /sys are looked for under `root`.
int limit_to_quota(int cpus, const std::string& root = "");

/// The CPUs in this thread's affinity mask, limited to the quota.
int default_thread_count();

}  // namespace atb::core
