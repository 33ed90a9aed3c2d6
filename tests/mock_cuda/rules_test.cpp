#include <nccl.h>
#include <unistd.h>

#include <stdexcept>
#include <thread>
#include <utility>

#include "codistill/checkpoint/snapshot.hpp"
#include "codistill/core/backends/cuda.hpp"
#include "codistill/core/device.hpp"
#include "mock.hpp"
#include "support/ranks.hpp"
#include "support/values.hpp"

// The other suites prove little over the mock unless it objects when they break NCCL's rules.
namespace codistill {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class MockCuda : public ::testing::Test {
 protected:
  MockCuda() {
    usual_handler_ =
        std::exchange(mock::on_broken_rule, [](const std::string& rule) { throw std::logic_error(rule); });
    ncclGetUniqueId(&id_);
    config_.blocking = 0;
  }
  ~MockCuda() override { mock::on_broken_rule = usual_handler_; }

  ncclResult_t connect() { return ncclCommInitRankConfig(&comm_, 1, id_, 0, &config_); }
  void flush() const {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) ncclCommGetAsyncError(comm_, &state);
  }
  ncclResult_t reduce() {
    event_.record(cuda::kernel_stream());
    event_.hold_back(stream_);
    return ncclAllReduce(&input_, &output_, 1, ncclFloat32, ncclSum, comm_, stream_);
  }
  static void expect_refusal(const std::function<void()>& call, const char* rule) {
    EXPECT_THAT(call, ThrowsMessage<std::logic_error>(HasSubstr(rule)));
  }

  std::function<void(const std::string&)> usual_handler_;
  ncclUniqueId id_{};
  ncclConfig_t config_ = NCCL_CONFIG_INITIALIZER;
  ncclComm_t comm_ = nullptr;
  cuda::SideStream stream_;
  cuda::Event event_;
  float input_ = 3;
  float output_ = 0;
};

TEST_F(MockCuda, RefusesABlockingCommunicator) {
  config_.blocking = 1;
  expect_refusal([&] { connect(); }, "non-blocking");
}

TEST_F(MockCuda, RefusesCallsWhileOneIsInProgressAndAfterAnAbort) {
  ASSERT_EQ(connect(), ncclInProgress);
  expect_refusal([&] { reduce(); }, "while another is in progress");
  flush();
  for (int tries = 0; reduce() != ncclInProgress; ++tries) ASSERT_LT(tries, 10);
  expect_refusal([&] { event_.record(stream_); }, "nothing goes onto a stream");
  expect_refusal([&] { ncclCommDestroy(comm_); }, "finalized");
  ncclCommAbort(comm_);
  expect_refusal([&] { reduce(); }, "not used after");
}

TEST_F(MockCuda, MovesDataOnlyWhenItsStreamIsWaitedFor) {
  connect();
  flush();
  const std::lock_guard nothing_runs_unasked(mock::mutex());
  expect_refusal([&] { ncclAllReduce(&input_, &output_, 1, ncclFloat32, ncclSum, comm_, stream_); },
                 "waits for the kernels");
  reduce();
  flush();
  event_.record(stream_);
  EXPECT_EQ(output_, 0);
  event_.hold_back(cuda::kernel_stream());
  EXPECT_EQ(output_, 0);
  Device::wait();
  EXPECT_EQ(output_, 3);
  ncclCommAbort(comm_);
}

TEST_F(MockCuda, KeepsDeviceMemoryFromTheHost) {
  const std::lock_guard nothing_runs_unasked(mock::mutex());
  const auto values = testing::on_device<float>({1});
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  // A system call reports what would be a fault in the process itself.
  EXPECT_EQ(write(ends[1], values.data(), sizeof(float)), -1);
  EXPECT_EQ(errno, EFAULT);
  for (const int end : ends) close(end);
}

TEST_F(MockCuda, RunsOnlyTheWorkThatAWaitAsksFor) {
  const std::lock_guard nothing_runs_unasked(mock::mutex());
  const auto values = testing::on_device<float>({7});
  const PinnedBuffer<float> first(1), second(1);
  Marker between;
  first.download(values);
  between.set();
  second.download(values);
  EXPECT_EQ(*first.data(), 0);
  between.wait();
  EXPECT_EQ(*first.data(), 7);
  EXPECT_EQ(*second.data(), 0);
  expect_refusal([&] { backend::download(&output_, values.data(), sizeof(float)); }, "not pinned");
}

TEST_F(MockCuda, ShowsThatASnapshotKeepsItsValuesWhileTheHostGoesAhead) {
  const std::lock_guard nothing_runs_unasked(mock::mutex());
  const auto weights = testing::on_device<float>({7});
  Snapshot snapshot({.tensors = {{"weight", {1}, State::Scope::team, weights}}}, {0, 0, 1});
  snapshot.keep_a_copy();
  const float* on_host = snapshot.pieces().front().values.floats().data();
  snapshot.capture();
  zero(weights);
  EXPECT_EQ(*on_host, 0) << "the host has waited for the download";
  snapshot.wait();
  EXPECT_EQ(*on_host, 7);
}

TEST(OverNccl, AnAbortEndsAKernelThatWaitsForAPeerAndARestartMendsTheGroup) {
  testing::on_all_ranks({.ranks = 2, .gpus = 2}, [](const Group& all) {
    const Group group = testing::job().make_group("doomed", all.members());
    const auto values = testing::on_device<int>({1});
    Request sum = group.rank() == 0 ? Request() : group.start_all_reduce(values);
    EXPECT_EQ(sum.wait_for(Seconds(0.05)), group.rank() == 0);
    all.barrier();
    if (group.rank() == 0) std::thread([&] { group.abort("it never comes"); }).join();
    EXPECT_THAT([&] { group.rank() == 0 ? group.all_reduce(values) : sum.wait(); },
                ThrowsMessage<GroupAborted>(HasSubstr("it never comes")));
    group.restart();
    group.all_reduce(values);
    EXPECT_EQ(to_host(values).front(), group.size());
  });
}

TEST(OverNccl, ASendIsLaunchedWhileItsRankWaitsInAnotherGroup) {
  testing::on_all_ranks({.ranks = 2, .gpus = 2}, [](const Group& all) {
    const auto values = testing::on_device<int>({7 - all.rank()});
    Request sending = all.rank() == 0 ? all.start_send(values, 1) : Request();
    if (all.rank() == 1) all.receive(values, 0);
    testing::job().world().barrier();
    sending.wait();
    EXPECT_EQ(to_host(values).front(), all.rank() < 2 ? 7 : 7 - all.rank());
  });
}

TEST(OverNccl, BulkGroupsHaveACommunicatorAndLightOnesStageThroughMpi) {
  testing::on_all_ranks({.ranks = 2, .gpus = 2}, [](const Group& group) {
    EXPECT_EQ(group.transport(), "nccl");
    const Group light = testing::job().make_group("light", group.members(), Traffic::light);
    EXPECT_EQ(light.transport(), "mpi");
    for (const Group& either : {group, light}) {
      const auto values = testing::on_device<float>({1, 2});
      Request sum = either.start_all_reduce(values);
      sum.before_next_kernel();
      EXPECT_THAT(to_host(values), ::testing::ElementsAre(group.size(), 2 * group.size()));
      sum.wait();
    }
  });
}

}  // namespace
}  // namespace codistill
