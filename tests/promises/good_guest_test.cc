// atb leaves its host's threads, output, signals and floating-point state alone.
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "tests/promises/transformer.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using enum DataType;
using Tensors = std::vector<Tensor>;
using namespace std::chrono_literals;

/// Enough work to be shared among threads.
Prepared busy_call(const Context& context) {
  return {make_operation(transformer_graph()), batch_of({150, 60}), context};
}

Tensors run_busy_call(const Context& context) {
  const Prepared call = busy_call(context);
  call.execute();
  return call.pack.outputs;
}

std::set<std::string> thread_ids() {
  std::set<std::string> ids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task")) {
    ids.insert(entry.path().filename());
  }
  return ids;
}

std::set<std::string> threads_since(const std::set<std::string>& before) {
  std::set<std::string> ids = thread_ids();
  std::erase_if(ids, [&](const std::string& id) { return before.contains(id); });
  return ids;
}

/// Waits for a condition that needs other threads to get their turn, however busy the machine is.
bool eventually(const std::function<bool()>& holds) {
  for (int i = 0; i < 2000 && !holds(); ++i) std::this_thread::sleep_for(10ms);
  return holds();
}

TEST(IdleThreads, UseNoProcessorTime) {
  const Context context({.threads = 3});
  run_busy_call(context);
  const auto time_used_by_others = [] {
    timespec own{};
    timespec all{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
    return std::chrono::seconds(all.tv_sec - own.tv_sec) +
           std::chrono::nanoseconds(all.tv_nsec - own.tv_nsec);
  };
  // Load on the machine can only lower this figure. A spinning worker would use 200 ms.
  const auto before = time_used_by_others();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(time_used_by_others() - before, 40ms);
}

TEST(Threads, EndWithTheLastCopyOfTheirContext) {
  std::thread([] {}).join();  // A sanitizer starts a thread of its own along with the first.
  const std::set<std::string> before = thread_ids();
  std::optional<Context> context(ContextOptions{.threads = 4});
  run_busy_call(*context);
  EXPECT_EQ(threads_since(before).size(), 3U);
  context.reset();
  EXPECT_TRUE(eventually([&] { return threads_since(before).empty(); }));
}

TEST(DefaultThreadCount, RespectsAffinity) {
  int threads = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    threads = Context().threads();
  }).join();
  EXPECT_EQ(threads, 1);
}

TEST(Library, DoesNotLoadOpenMp) {
  run_busy_call(Context({.threads = 2}));
  std::ifstream maps("/proc/self/maps");
  ASSERT_TRUE(maps.is_open());
  for (std::string line; std::getline(maps, line);) {
    EXPECT_FALSE(contains(line, {"/libgomp"}));
    EXPECT_FALSE(contains(line, {"/libomp"}));
  }
}

TEST(Library, PrintsNothing) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  for (const Context& context : contexts_per_isa(2)) run_busy_call(context);
  const Status status = make_operation(LinearParam{})->validate({});
  const std::string errors = testing::internal::GetCapturedStderr();
  EXPECT_EQ(testing::internal::GetCapturedStdout() + errors, "");
  EXPECT_FALSE(status.ok());
}

TEST(Library, LeavesSignalHandlersAndTheSignalMaskAlone) {
  const auto signal_state = [] {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    std::vector<std::pair<void (*)(int), int>> state;
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      state.emplace_back(action.sa_handler, sigismember(&blocked, number));
    }
    return state;
  };
  std::thread([] {}).join();  // So that the C library has set up its own.
  const auto before = signal_state();
  const Context context({.threads = 3});
  run_busy_call(context);
  EXPECT_TRUE(signal_state() == before);
}

/// Rounds upwards and flushes denormals to zero, as a host might, for as long as it lives.
class OddFloatMode {
 public:
  OddFloatMode() {
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040U);
#elif defined(__aarch64__)
    std::fenv_t state;
    std::fegetenv(&state);
    state.__fpcr |= 1U << 24;
    std::fesetenv(&state);
#endif
  }
  OddFloatMode(const OddFloatMode&) = delete;
  OddFloatMode& operator=(const OddFloatMode&) = delete;
  ~OddFloatMode() { std::fesetenv(FE_DFL_ENV); }

  /// The results of a sum that must be rounded, and of a product that is denormal.
  static std::pair<float, float> probe() {
    const volatile float small = 1e-20F;
    return {1 + small, small * small};
  }
};

/// Folds a constant when it is made, derives a scale in setup, and meets denormals as it runs.
Tensors run_sensitive_graph(const Tensors& inputs, const Tensor& constant, int threads) {
  const ElementwiseParam multiply{ElementwiseOp::kMul};
  const auto graph = make_operation(GraphParam{
      .inputs = {"x", "tiny"},
      .outputs = {"denormal", "mean"},
      .constants = {{"c", constant}},
      .nodes = {{ActivationParam{Activation::kTanh}, {"c"}, {"folded"}},
                {multiply, {"x", "folded"}, {"q"}},
                {AttentionParam{}, {"q", "x", "x"}, {"mixed"}},
                {make_operation("LayerNorm", {{"epsilon", 0.7}}), {"mixed"}, {"normed"}},
                {multiply, {"normed", "tiny"}, {"denormal"}},
                {ReduceParam{ReduceOp::kMean, {0}}, {"normed"}, {"mean"}}},
  });
  return graph->run(inputs, Context({.threads = threads}));
}

TEST(FloatMode, OfTheCallerChangesNoResultOnAnyThreadAndIsKept) {
  const Tensors inputs = {random_tensor(kF32, {150, 3, 37}, 1), from_doubles(kF32, {}, {1e-40})};
  const Tensor constant = random_tensor(kF32, {37}, 2);
  const Tensors expected = run_sensitive_graph(inputs, constant, 1);
  const auto usual = OddFloatMode::probe();
  for (const int threads : {1, 3}) {
    std::optional<OddFloatMode> mode(std::in_place);
    const auto before = OddFloatMode::probe();
    const Tensors outputs = run_sensitive_graph(inputs, constant, threads);
    const auto after = OddFloatMode::probe();
    mode.reset();
    EXPECT_NE(before.first, usual.first);
    EXPECT_NE(before.second, usual.second);
    EXPECT_EQ(after, before);
    EXPECT_TRUE(same_bits(outputs, expected));
  }
}

TEST(FloatFlags, AreAsTheyWereAfterExecute) {
  const Tensor x = from_doubles(kF32, {67}, {0, 1, 3e38, 1e-30});
  const Prepared divide(make_operation(ElementwiseParam{ElementwiseOp::kDiv}),
                        {x, from_doubles(kF32, {67}, {0, 1e-30, 3})}, Context({.threads = 1}));
  for (const int flags : {0, FE_OVERFLOW}) {
    std::feclearexcept(FE_ALL_EXCEPT);
    std::feraiseexcept(flags);
    const int before = std::fetestexcept(FE_ALL_EXCEPT);
    divide.execute();
    EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT), before);
  }
}

TEST(Fork, ChildRunsOnTheParentsContextAndEndsCleanly) {
  std::optional<Prepared> call = busy_call(Context({.threads = 2}));
  const Tensors expected = call->operation->run(call->pack.inputs, call->context);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(120);  // Turns a hang into a failure.
    call->execute();
    const bool same = same_bits(call->pack.outputs, expected);
    call.reset();
    _exit(same ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  call->execute();
  EXPECT_TRUE(same_bits(call->pack.outputs, expected));
}

/// The least helpful pool that the contract allows: one call after another, the last first.
class BackwardsPool final : public ThreadPool {
 public:
  int size() const override { return 4; }
  void run(int count, void (*work)(void*, int), void* state) override {
    widest = std::max(widest, count);
    for (int i = count - 1; i >= 0; --i) work(state, i);
  }

  int widest = 0;
};

TEST(BorrowedThreadPool, DoesTheWorkAndNoThreadIsStarted) {
  const Tensors expected = run_busy_call(Context({.threads = 1}));
  const std::set<std::string> before = thread_ids();
  for (const int threads : {0, 2}) {
    const auto pool = std::make_shared<BackwardsPool>();
    const Context context({.threads = threads, .thread_pool = pool});
    EXPECT_TRUE(same_bits(run_busy_call(context), expected));
    EXPECT_EQ(context.threads(), threads == 0 ? 4 : threads);
    EXPECT_EQ(pool->widest, context.threads());
    EXPECT_TRUE(threads_since(before).empty());
  }
}

TEST(SharedOperation, GivesEachOfSeveralThreadsItsOwnResult) {
  const auto model = make_operation(transformer_graph());
  const Context context({.threads = 3});
  std::atomic<int> right = 0;
  std::vector<std::pair<Tensors, Tensors>> jobs;
  for (const Integers& lengths : std::vector<Integers>{{150}, {1}, {40, 0, 71}, {9, 9}}) {
    jobs.emplace_back(batch_of(lengths), model->run(batch_of(lengths), context));
  }
  std::vector<std::thread> callers;
  callers.reserve(jobs.size());
  for (const auto& job : jobs) {
    callers.emplace_back([&] {
      for (int i = 0; i < 10; ++i) {
        if (same_bits(model->run(job.first, context), job.second)) ++right;
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(right, 40);
}

}  // namespace
}  // namespace atb::test
