#include "atb/context.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>

#include "tests/support/checks.h"

namespace atb::test {
namespace {

TEST(Context, HasTheThreadsAndInstructionSetAskedFor) {
  ASSERT_FALSE(supported_isas().empty());
  for (const std::string& isa : supported_isas()) {
    const Context context({.threads = 3, .isa = isa});
    EXPECT_EQ(context.threads(), 3);
    EXPECT_EQ(context.isa(), isa);
    EXPECT_EQ(context.device().type, DeviceType::kCpu);
  }
}

TEST(Context, TakesItsInstructionSetFromTheEnvironmentOrElseTheBest) {
  const char* const found = std::getenv("ATB_ISA");
  const std::string before = found != nullptr ? found : "";
  const std::vector<std::string> isas = supported_isas();
  unsetenv("ATB_ISA");
  EXPECT_EQ(Context().isa(), isas.front());
  setenv("ATB_ISA", isas.back().c_str(), 1);
  EXPECT_EQ(Context().isa(), isas.back());
  EXPECT_EQ(Context({.isa = isas.front()}).isa(), isas.front());
  setenv("ATB_ISA", "mmx", 1);
  EXPECT_TRUE(throws_error([] { Context(); }, {"ATB_ISA", "'mmx'"}));
  setenv("ATB_ISA", before.c_str(), 1);
}

TEST(Context, RefusesWhatItCannotBeAndSaysWhatItCan) {
  EXPECT_TRUE(throws_error([] { Context({.threads = -1}); }, {"threads", "-1", "1024"}));
  EXPECT_TRUE(throws_error([] { Context({.threads = 1025}); }, {"threads", "1025", "1024"}));
  EXPECT_TRUE(throws_error([] { Context({.device = "tpu"}); }, {"'tpu'", "cpu"}));
  EXPECT_TRUE(throws_error([] { Context({.isa = "mmx"}); }, {"'mmx'", supported_isas()[0]}));
}

TEST(Context, AllocatesAlignedMemoryOfAnySize) {
  const Context context({.threads = 1});
  for (const std::size_t bytes : {1, 65, 5000, 5 << 20}) {
    const Buffer buffer = context.allocate(bytes);
    EXPECT_EQ(buffer.size(), bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % Buffer::kAlignment, 0U);
    std::memset(buffer.data(), 1, bytes);
  }
  EXPECT_EQ(context.allocate(0).size(), 0U);
  EXPECT_TRUE(throws_error([&] { context.allocate(SIZE_MAX); }, {std::to_string(SIZE_MAX)}));
}

}  // namespace
}  // namespace atb::test
