#include "core/cpu_count.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace atb::test {
namespace {

/// A folder that stands for the root of a host with 64 CPUs.
class Quota : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    const std::filesystem::path file = root_ + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }

  int threads() const { return core::limit_to_quota(64, root_); }

 private:
  std::string root_ = testing::TempDir() + "atb_cgroup_XXXXXX";
};

TEST_F(Quota, IsNoLimitWithoutCgroups) { EXPECT_EQ(threads(), 64); }

TEST_F(Quota, OfAContainerLimitsTheThreads) {
  write("/proc/self/cgroup", "0::/");
  const std::vector<std::pair<std::string, int>> limits = {
      {"200000 100000", 2},         {"250000 100000", 2}, {"50000 100000", 1}, {"max 100000", 64},
      {"9900000 100000", 64},       {"200000 0", 64},     {"nonsense", 64},    {"", 64},
      {"9223372036854775807 1", 64}};
  for (const auto& [text, expected] : limits) {
    write("/sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(threads(), expected) << text;
  }
}

TEST_F(Quota, IsTheSmallestOfAGroupAndThoseAboveIt) {
  write("/proc/self/cgroup", "0::/pods/web:1/app");
  write("/sys/fs/cgroup/other/cpu.max", "100000 100000");
  write("/sys/fs/cgroup/pods/web:1/app/cpu.max", "800000 100000");
  write("/sys/fs/cgroup/pods/web:1/cpu.max", "max 100000");
  EXPECT_EQ(threads(), 8);
  write("/sys/fs/cgroup/pods/cpu.max", "150000 50000");
  EXPECT_EQ(threads(), 3);
}

TEST_F(Quota, OfVersionOneIsReadFromTheCpuController) {
  write("/proc/self/cgroup", "5:cpuset:/wrong\n4:cpu,cpuacct:/job\n3:memory:/wrong");
  for (const std::string group : {"job", "wrong"}) {
    write("/sys/fs/cgroup/cpu,cpuacct/" + group + "/cpu.cfs_period_us", "100000");
  }
  write("/sys/fs/cgroup/cpu,cpuacct/wrong/cpu.cfs_quota_us", "100000");
  write("/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(threads(), 64);
  write("/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "400000");
  EXPECT_EQ(threads(), 4);
}

TEST_F(Quota, IsFoundWhenTheMountIsTheGroupItself) {
  write("/proc/self/cgroup", "4:cpu:/docker/0123abcd");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(threads(), 3);
}

}  // namespace
}  // namespace atb::test
