#include "core/parallel.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <latch>
#include <thread>

#include "core/worker_pool.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

constexpr int kThreads = 3;

class Parallel : public testing::Test {
 protected:
  core::Parallel on_pool(std::byte* scratch = nullptr, std::size_t bytes = 0) const {
    return {pool_.get(), kThreads, scratch, bytes};
  }

 private:
  std::shared_ptr<ThreadPool> pool_ = core::make_worker_pool(kThreads);
};

/// Whether `parallel` runs each of `count` tasks exactly once.
bool runs_each_once(const core::Parallel& parallel, std::int64_t count) {
  std::vector<int> runs(count);
  parallel.tasks(count, [&](std::int64_t task, std::byte*) { ++runs.at(task); });
  return runs == std::vector<int>(count, 1);
}

TEST_F(Parallel, RunsEachTaskOnce) {
  for (int round = 0; round < 50; ++round) {
    for (const std::int64_t count : {0, 1, 2, 3, 4, 67, 1000}) {
      ASSERT_TRUE(runs_each_once(on_pool(), count)) << count;
    }
  }
  EXPECT_TRUE(runs_each_once(core::Parallel(), 67));
  EXPECT_TRUE(runs_each_once(on_pool().serial(), 67));
}

TEST_F(Parallel, CoversARangeOnceAndKeepsSmallWorkInOnePiece) {
  for (const std::int64_t count : {0, 1, 5, 67, 50001}) {
    for (const std::int64_t cost : {0, 1, 300, 1 << 30}) {
      std::vector<int> runs(count);
      std::atomic<int> pieces = 0;
      on_pool().ranges(count, cost, [&](std::int64_t begin, std::int64_t end) {
        ++pieces;
        for (std::int64_t i = begin; i < end; ++i) ++runs.at(i);
      });
      EXPECT_EQ(runs, std::vector<int>(count, 1));
      if (count > 0 && count * (cost + 1) < 1000) {
        EXPECT_EQ(pieces, 1);
      } else if (count > 1 && count * cost > 1000000) {
        EXPECT_GE(pieces, kThreads);
      }
    }
  }
}

TEST_F(Parallel, RunsOnAllThreadsAtOnceEachWithScratchOfItsOwn) {
  constexpr std::size_t kLarge = 2 * core::kStackScratchBytes;
  const Buffer memory = guarded_workspace(kThreads * kLarge);
  for (const std::size_t bytes : {core::kStackScratchBytes, kLarge}) {
    std::latch all_written(kThreads);
    std::atomic<int> intact = 0;
    on_pool(bytes == kLarge ? static_cast<std::byte*>(memory.data()) : nullptr, bytes)
        .tasks(kThreads, [&](std::int64_t task, std::byte* scratch) {
          const std::vector<std::byte> own(bytes, static_cast<std::byte>(task));
          std::memcpy(scratch, own.data(), bytes);
          all_written.arrive_and_wait();
          const bool aligned = reinterpret_cast<std::uintptr_t>(scratch) % 64 == 0;
          if (aligned && std::memcmp(scratch, own.data(), bytes) == 0) ++intact;
        });
    EXPECT_EQ(intact, kThreads);
  }
}

TEST_F(Parallel, PassesOnATasksErrorAndWorksAfterwards) {
  for (const std::int64_t bad : {0, 40, 66}) {
    const auto task = [&](std::int64_t i, std::byte*) {
      if (i >= bad) throw Error(ErrorCode::kOutOfRange, "a bad task");
    };
    EXPECT_TRUE(
        throws_error([&] { on_pool().tasks(67, task); }, {"a bad task"}, ErrorCode::kOutOfRange));
    EXPECT_TRUE(runs_each_once(on_pool(), 67));
  }
}

TEST_F(Parallel, ServesSeveralCallersAtOnce) {
  std::atomic<int> right = 0;
  const auto call_often = [&] {
    for (int i = 0; i < 200; ++i) right += runs_each_once(on_pool(), 67) ? 1 : 0;
  };
  std::thread first(call_often);
  std::thread second(call_often);
  call_often();
  first.join();
  second.join();
  EXPECT_EQ(right, 600);
}

}  // namespace
}  // namespace atb::test
