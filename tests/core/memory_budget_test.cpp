#include "codistill/core/memory_budget.hpp"

#include <gmock/gmock.h>

#include "codistill/core/on_device.hpp"
#include "codistill/core/pinned_buffer.hpp"

namespace codistill {
namespace {

TEST(MemoryBudget, CountsEachBufferAndZeroesItOnlyAtTheEnd) {
  MemoryBudget budget({1e6, 1e6});
  const DeviceBuffer<float> on_the_device("values", 1000);
  const PinnedBuffer<double> on_the_host(500);
  const auto adopted = on_device<float>({7});
  on_the_host.data()[3] = 5;
  EXPECT_NEAR(budget.needed().device + budget.needed().host, 8000, 4);
  ASSERT_TRUE(budget.fits());
  budget.commit();
  EXPECT_THAT(to_host(on_the_device), ::testing::Each(0));
  EXPECT_EQ(on_the_host.data()[3], 0);
  EXPECT_THAT(to_host(adopted), ::testing::ElementsAre(7));
  EXPECT_EQ(MemoryBudget::current(), nullptr);
}

TEST(MemoryBudget, GoesOnCountingWithoutMemoryOnceItIsExceeded) {
  const MemoryBudget budget({1e6, 1e6});
  const DeviceBuffer<float> huge("huge", Index{1} << 60), small("small", 1);
  EXPECT_FALSE(budget.fits());
  EXPECT_EQ(budget.needed().device, 0x1p62 + 4);
  EXPECT_EQ(small.data(), nullptr);
}

}  // namespace
}  // namespace codistill
