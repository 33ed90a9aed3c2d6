#include <thread>

#include "codistill/core/device.hpp"
#include "codistill/data/row_store.hpp"
#include "mock.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

// What happens on a GPU when a transfer fails. A test that hangs here has found a wait that misses the error.
namespace codistill {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(AFailedTransfer, IsReportedByEveryWaitForTheKernelsBehindIt) {
  testing::on_all_ranks({.ranks = 2, .gpus = 2}, [](const Group& all) {
    const auto values = testing::on_device<float>({1, 2, 3, 4});
    const auto table = std::make_shared<std::array<float, 4>>();
    RowStore<float> store(table, table->data(), 4, 1, DataDevice::host);
    RowList rows({0, 1});
    const auto gather = [&] { store.gather(rows.all(), [](const auto&, const auto&) {}); };
    gather();
    const Group light = testing::job().make_group("light", all.members(), Traffic::light);
    const std::map<std::string, std::function<void()>> waits{
        {"to_host", [&] { to_host(values); }},
        {"Device::wait", Device::wait},
        {"RowList",
         [&] {
           rows.assign({0, 1, 2});
         }},
        {"RowStore",
         [&] {
           for (int pass = 0; pass < 4; ++pass) gather();
         }},
        {"staged transport", [&] { light.all_reduce(values); }}};
    for (const auto& [name, wait] : waits) {
      const Group group = testing::job().make_group("failing", all.members());
      Request sum;
      {
        const std::lock_guard lock(mock::mutex());  // So the error does not show before the wait.
        mock::fail_next("ncclAllReduce");
        sum = group.start_all_reduce(values);
        sum.before_next_kernel();
      }
      EXPECT_THAT(wait, ThrowsMessage<Error>(HasSubstr("ncclAllReduce failed"))) << name;
      // The kernels have now run, but on a sum that never came. No checkpoint may be made of that.
      EXPECT_THAT(Device::wait, ThrowsMessage<Error>(HasSubstr("ncclAllReduce failed"))) << name;
    }
  });
}

TEST(AFailedTransfer, AbortsEveryBusyCommunicatorBeforeItThrowsSoThatMemoryCanBeFreed) {
  testing::on_all_ranks({.ranks = 2, .gpus = 2}, [](const Group& all) {
    const Group failing = testing::job().make_group("failing", all.members());
    const Group other = testing::job().make_group("other", all.members());
    const auto work = [&] {
      const DeviceBuffer<float> freed_while_unwinding("values", 8);
      // Nobody sends this, as if that peer were lost too.
      Request lonely = other.start_receive(freed_while_unwinding.first(4), (all.rank() + 1) % all.size());
      mock::fail_next("ncclAllReduce");
      failing.all_reduce(freed_while_unwinding.subspan({4, 4}));
    };
    EXPECT_THAT(work, ThrowsMessage<Error>(HasSubstr("ncclAllReduce failed")));
    EXPECT_EQ(testing::head_count(all), all.size()) << "a group that was idle still works";
  });
}

TEST(AnAbort, EndsAWaitForTheKernelsBehindItsTransfer) {
  testing::on_all_ranks({.ranks = 2, .gpus = 2}, [](const Group& all) {
    const Group group = testing::job().make_group("doomed", all.members());
    const auto values = testing::on_device<int>({1});
    Request sum = group.rank() == 0 ? Request() : group.start_all_reduce(values);
    sum.before_next_kernel();
    all.barrier();
    if (group.rank() == 0) return group.abort("it never comes");
    EXPECT_THAT([&] { to_host(values); }, ThrowsMessage<GroupAborted>(HasSubstr("it never comes")));
  });
}

}  // namespace
}  // namespace codistill
