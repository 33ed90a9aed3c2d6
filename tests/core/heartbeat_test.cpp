#include <thread>

#include "codistill/core/heartbeat.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

TEST(Heartbeat, CountsForTheProcessUnlessThisThreadHasAHandler) {
  const auto beats = [] { return process_heartbeat().beats(); };
  const auto before = beats();
  int handled = 0;
  {
    const HeartbeatHandler handler([&] { ++handled; });
    heartbeat();
    EXPECT_EQ(beats(), before);
    std::thread(heartbeat).join();
  }
  heartbeat();
  EXPECT_EQ(handled, 1);
  EXPECT_EQ(beats(), before + 2);
}

}  // namespace
}  // namespace codistill
