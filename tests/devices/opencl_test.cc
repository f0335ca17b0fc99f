// The OpenCL driver, with a kernel written by hand.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cfenv>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

#include "core/cache.h"
#include "core/files.h"
#include "devices/drivers.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

namespace fs = std::filesystem;
using core::Direction;
using Floats = std::vector<float>;

/// to[i] = (from[i] + number) / divisor, where a null `from` is zeros.
constexpr const char* kSource = R"(
__kernel void atb_kernel(__global char* from, long from_at, __global char* to, long to_at,
                         long number, float divisor) {
  const long i = get_global_id(0);
  const float x = from ? ((__global float*)(from + from_at))[i] : 0;
  ((__global float*)(to + to_at))[i] = (x + number) / divisor;
})";
constexpr int kWorkers = 4;

core::Accelerator& device() {
  const devices::Found& found = devices::opencl_devices();
  if (found.accelerators.empty()) throw Error(ErrorCode::kNotFound, found.reason);
  return *found.accelerators[0];
}

float* floats_in(const Buffer& buffer) { return static_cast<float*>(buffer.data()); }

void launch(core::Stream& stream, const core::DeviceKernel& kernel, const float* from, float* to,
            std::int64_t groups, std::int64_t number, float divisor = 1) {
  const std::array<const void*, 2> arrays{from, to};
  stream.launch({&kernel, groups, kWorkers, arrays, {&number, 1}, {&divisor, 1}});
}

Floats download(core::Stream& stream, const float* from, std::size_t count) {
  Floats values(count);
  stream.copy(values.data(), from, count * sizeof(float), Direction::kToHost);
  stream.finish();
  return values;
}

/// Whether a kernel that is built now runs.
bool builds_and_runs() {
  const auto stream = device().open_stream({});
  const Buffer to = device().allocate(kWorkers * sizeof(float));
  launch(*stream, *device().build(kSource), nullptr, floats_in(to), 1, 6, 2);
  return download(*stream, floats_in(to), kWorkers) == Floats(kWorkers, 3);
}

/// A driver starts once in a process, so `check` gets a new one.
void expect_in_new_process(const std::function<testing::AssertionResult()>& check) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_result = [&] {
    const testing::AssertionResult result = check();
    std::cerr << result.message();
    std::_Exit(result ? 0 : 1);
  };
  EXPECT_EXIT(exit_with_result(), testing::ExitedWithCode(0), "");
}

TEST(OpenCl, DescribesItsDevices) {
  const core::DeviceTraits& traits = device().traits();
  EXPECT_EQ(device().device(), (Device{DeviceType::kOpenCl, 0}));
  EXPECT_FALSE(traits.name.empty());
  EXPECT_EQ(traits.name.find('\0'), std::string::npos);
  EXPECT_TRUE(contains(traits.version, {"OpenCL"}));
  EXPECT_GE(traits.max_workers, 1);
  EXPECT_GE(traits.local_bytes, 32 * 1024);
  EXPECT_GT(traits.float_operations, 0);
  EXPECT_GT(traits.bytes, 0);
}

TEST(OpenCl, CopiesAndLaunchesAtOffsets) {
  Floats values(64);
  std::iota(values.begin(), values.end(), 0.0F);
  const auto stream = device().open_stream({});
  const Buffer a = device().allocate(256);
  const Buffer b = device().allocate(256);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(a.data()) % 128, 0);
  EXPECT_EQ(a.device(), device().device());
  stream->copy(a.data(), values.data(), 256, Direction::kToDevice);
  stream->copy(floats_in(b) + 1, floats_in(a) + 10, 8 * sizeof(float), Direction::kWithinDevice);
  launch(*stream, *device().build(kSource), floats_in(b) + 1, floats_in(a) + 3, 2, 100, 7);
  for (int i = 0; i < 8; ++i) values[3 + i] = static_cast<float>(110 + i) / 7;
  EXPECT_TRUE(near(Tensor::from(download(*stream, floats_in(a), 64)),
                   {values.begin(), values.end()}, 0, device().traits().is_cpu ? 0 : 4e-7));
}

TEST(OpenCl, KnowsItsOwnAddresses) {
  Buffer buffer = device().allocate(4096);
  const Buffer empty = device().allocate(0);
  float* const first = floats_in(buffer);
  float on_host = 0;
  EXPECT_TRUE(device().may_hold(first, 4096));
  EXPECT_TRUE(device().may_hold(first + 1023, 4));
  EXPECT_TRUE(device().may_hold(empty.data(), 0));
  EXPECT_FALSE(device().may_hold(first + 1023, 5));
  EXPECT_FALSE(device().may_hold(first + 1024, 1));
  EXPECT_FALSE(device().may_hold(&on_host, 4));

  const auto stream = device().open_stream({});
  const auto kernel = device().build(kSource);
  stream->copy(first + 1024, nullptr, 0, Direction::kToDevice);
  EXPECT_TRUE(throws_error([&] { stream->copy(first + 1024, &on_host, 4, Direction::kToDevice); },
                           {"opencl:0", "does not lie in this device's memory"}));
  EXPECT_TRUE(throws_error([&] { launch(*stream, *kernel, &on_host, first, 1, 0); },
                           {"does not lie in this device's memory"}));
  buffer = {};
  EXPECT_FALSE(device().may_hold(first, 4));
}

TEST(OpenCl, TakesAnAddressJustPastTheEnd) {
  const auto kernel = device().build(R"(
    __kernel void atb_kernel(__global char* end, long at) { ((__global float*)(end + at))[-1] = 5; })");
  const auto stream = device().open_stream({});
  const std::array buffers{device().allocate(4096), device().allocate(4096)};
  for (const Buffer& buffer : buffers) {
    const void* const end = floats_in(buffer) + 1024;
    stream->launch({.kernel = kernel.get(), .arrays = {&end, 1}});
    EXPECT_EQ(download(*stream, floats_in(buffer) + 1023, 1), Floats{5});
  }
}

TEST(OpenCl, FinishesWorkOnABufferThatHasGoneAndTimesIt) {
  constexpr std::int64_t kCount = 16384;
  const auto stream = device().open_stream({});
  const Buffer to = device().allocate(kCount * sizeof(float));
  const auto start = stream->record(true);
  {
    const auto kernel = device().build(kSource);
    const Buffer between = device().allocate(to.size());
    launch(*stream, *kernel, nullptr, floats_in(between), kCount / kWorkers, 1);
    launch(*stream, *kernel, floats_in(between), floats_in(to), kCount / kWorkers, 2);
  }
  const auto end = stream->record(true);
  end->wait();
  EXPECT_GT(end->seconds_since(*start), 0);
  EXPECT_LT(end->seconds_since(*start), 600);
  EXPECT_EQ(download(*stream, floats_in(to), kCount), Floats(kCount, 3));
}

TEST(OpenCl, ThreadsShareAKernel) {
  constexpr int kLaunches = 300;
  const auto kernel = device().build(kSource);
  std::vector<std::jthread> threads;
  for (int number = 1; number <= 4; ++number) {
    threads.emplace_back([&, number] {
      const auto stream = device().open_stream({});
      const Buffer sums = device().allocate(kWorkers * sizeof(float));
      for (int i = 0; i < kLaunches; ++i) {
        launch(*stream, *kernel, i > 0 ? floats_in(sums) : nullptr, floats_in(sums), 1, number);
      }
      EXPECT_EQ(download(*stream, floats_in(sums), kWorkers), Floats(kWorkers, kLaunches * number));
    });
  }
}

TEST(OpenCl, AFailedBuildGivesTheLog) {
  EXPECT_TRUE(
      throws_error([] { device().build("__kernel void atb_kernel() { no_such_name = 1; }"); },
                   {"opencl:0", "compiler failed", "no_such_name"}));
}

TEST(OpenCl, ExhaustedMemoryIsAnErrorThatPasses) {
  const auto all = static_cast<std::size_t>(device().traits().memory_bytes);
  EXPECT_TRUE(throws_error([] { device().allocate(SIZE_MAX); },
                           {"opencl:0", "out of memory", "one buffer holds at most"},
                           ErrorCode::kOutOfMemory));
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer would write an eighth of the device's memory";
#endif
  std::vector<Buffer> held;  // Never touched, so they take no pages.
  const auto fill = [&] {
    while (held.size() < 20) held.push_back(device().allocate(all / 16));
  };
  EXPECT_TRUE(throws_error(fill, {"out of memory"}, ErrorCode::kOutOfMemory));
  held.clear();
  EXPECT_TRUE(builds_and_runs());
}

TEST(OpenCl, RefusesTheHostProgramsStream) {
  EXPECT_TRUE(throws_error([] { device().open_stream(nullptr); }, {"only a CUDA device"}));
}

TEST(OpenCl, RefusesTheChildOfAFork) {
  Buffer buffer = device().allocate(4);
  auto stream = device().open_stream({});
  const pid_t child = fork();
  if (child == 0) {
    stream.reset();
    buffer = {};
    std::_Exit(throws_error([] { device().allocate(4); }, {"after a fork"}) ? 0 : 1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(OpenCl, SaysThatThereIsNoDriver) {
  expect_in_new_process([] {
    setenv("OCL_ICD_VENDORS", "no such driver", 1);
    unsetenv("OCL_ICD_FILENAMES");
    return throws_error(device, {"finds no driver", "pocl-opencl-icd"});
  });
}

TEST(OpenCl, LeavesSignalHandlersAndFloatFlagsAlone) {
  expect_in_new_process([] {
    const auto handlers = [] {
      std::vector<void (*)(int)> all;
      for (int signal = 1; signal < 32; ++signal) {
        struct sigaction action{};
        sigaction(signal, nullptr, &action);
        all.push_back(action.sa_handler);
      }
      return all;
    };
    const auto before = handlers();
    std::fesetround(FE_UPWARD);
    std::feclearexcept(FE_ALL_EXCEPT);
    // With the cache out of reach, the driver's compiler runs.
    setenv("ATB_CACHE_DIR", "/dev/null/cache", 1);
    if (!builds_and_runs()) return testing::AssertionFailure() << "the kernel is wrong";
    if (handlers() != before) return testing::AssertionFailure() << "a handler has changed";
    return testing::AssertionResult(std::fegetround() == FE_UPWARD &&
                                    std::fetestexcept(FE_ALL_EXCEPT) == 0);
  });
}

class OpenClCache : public testing::Test {
 protected:
  OpenClCache() {
    if (const char* const before = std::getenv("ATB_CACHE_DIR")) before_ = before;
    setenv("ATB_CACHE_DIR", folder_.path().c_str(), 1);
  }
  ~OpenClCache() override { setenv("ATB_CACHE_DIR", before_.c_str(), 1); }

  static std::vector<fs::path> entries() {
    return {fs::directory_iterator(core::cache_folder("kernels")), {}};
  }

 private:
  core::TemporaryFolder folder_{fs::temp_directory_path()};
  std::string before_;
};

TEST_F(OpenClCache, ABinaryIsUsedInPlaceOfItsSource) {
  ASSERT_TRUE(builds_and_runs());
  ASSERT_EQ(entries().size(), 1);
  const fs::path entry = entries()[0];
  const fs::file_time_type written = fs::last_write_time(entry);
  EXPECT_TRUE(builds_and_runs());
  EXPECT_EQ(fs::last_write_time(entry), written);

  // Another source has another entry. Given that one's bytes, this one computes something else.
  std::string other = kSource;
  device().build(other.replace(other.find("x + number"), 3, "x -"));
  const std::vector both = entries();
  ASSERT_EQ(both.size(), 2);
  fs::rename(both[both[0] == entry ? 1 : 0], entry);
  EXPECT_FALSE(builds_and_runs());
}

TEST_F(OpenClCache, ADamagedEntryIsRebuilt) {
  ASSERT_TRUE(builds_and_runs());
  const fs::path entry = entries().at(0);
  const std::array<std::function<void()>, 3> damages{
      [&] { fs::resize_file(entry, fs::file_size(entry) / 2); },
      [&] { std::fstream(entry, std::ios::in | std::ios::out).seekp(200) << "damage"; },
      [&] { core::write_cache_entry(entry, std::string(100, '?')); }};
  for (const auto& damage : damages) {
    damage();
    EXPECT_TRUE(builds_and_runs());
    EXPECT_GT(core::read_cache_entry(entry).value_or("").size(), 100);
  }
}

TEST_F(OpenClCache, OneThatOthersMayWriteIsLeftAlone) {
  const fs::path folder = core::cache_folder("kernels");
  fs::permissions(folder, fs::perms::all);
  EXPECT_TRUE(builds_and_runs());
  EXPECT_TRUE(fs::is_empty(folder));
}

}  // namespace
}  // namespace atb::test
