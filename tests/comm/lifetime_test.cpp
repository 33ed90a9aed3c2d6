#include <malloc.h>
#include <unistd.h>

#include <Kokkos_Core.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "codistill/comm/sharing.hpp"
#include "codistill/comm/sync_points.hpp"
#include "support/ranks.hpp"

namespace codistill::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Restart, GivesTheSameSumAndUseInBetweenIsAnError) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    if (all.rank() > 1) return;
    const Group pair = job().make_group("pair", {0, 1});
    const auto sum = [copy = pair] {
      auto values = copy.rank() == 0 ? std::array{7, 8, 9, 10, 11, 12} : std::array{1, 2, 3, 4, 5, 6};
      copy.all_reduce(values);
      return values;
    };
    EXPECT_THAT(sum(), ElementsAre(8, 10, 12, 14, 16, 18));
    pair.shutdown();
    pair.shutdown();
    EXPECT_THAT(sum, ThrowsMessage<Error>(HasSubstr("\"pair\" is shut down")));
    pair.restart();
    EXPECT_THAT(sum(), ElementsAre(8, 10, 12, 14, 16, 18));
  });
}

TEST(Restart, OfAllGroupsAtOnce) {
  // Not in the pool, whose own groups go down too.
  std::vector<int> same_parity;
  for (int rank = job().rank() % 2; rank < job().size(); rank += 2) same_parity.push_back(rank);
  const Group half = job().make_group("half", same_parity);
  job().shutdown_groups();
  EXPECT_THROW(half.barrier(), Error);
  EXPECT_THROW(job().world().barrier(), Error);
  job().restart_groups();
  EXPECT_EQ(head_count(half), std::ssize(same_parity));
  EXPECT_EQ(head_count(job().world()), job().size());
}

TEST(Restart, AThousandTimesWithStaggeredRanksLeaksNothing) {
  on_all_ranks([](const Group& all) {
    // A real NCCL takes up to seconds for each cycle. The other tests restart it a few times.
    const Traffic traffic = std::is_same_v<Kokkos::DefaultExecutionSpace, Kokkos::DefaultHostExecutionSpace>
                                ? Traffic::bulk
                                : Traffic::light;
    const Group group = job().make_group("cycled", all.members(), traffic);
    std::mt19937 random(group.rank());
    const auto cycle = [&](int times) {
      for (int i = 0; i < times; ++i) {
        const auto dawdle = [&] { std::this_thread::sleep_for(Seconds(random() % 8 == 0 ? 5e-4 : 0)); };
        dawdle();
        group.shutdown();
        dawdle();
        group.restart();
        ASSERT_EQ(reduced(group, i, Reduction::sum), i * group.size());
      }
    };
    const auto open_files = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    const auto heap = [] { return static_cast<double>(mallinfo2().uordblks); };
    // MPI gives a communicator the lowest number that is free, so one that is never freed shows.
    const auto communicator = [&] {
      int number = 0;
      group.with_communicator([&](int handle) { number = handle; });
      return number;
    };
    cycle(50);
    const int first_communicator = communicator();
    const auto files_before = open_files();
    const double heap_before = heap();
    cycle(1000);
    EXPECT_LE(communicator(), first_communicator + 2);
    EXPECT_EQ(open_files(), files_before);
    EXPECT_LT(heap() - heap_before, 100'000);  // A communicator takes several kB.
  });
}

TEST(Abort, FromAnotherThreadFailsPendingAndLaterOperationsOnEveryMemberUntilARestart) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    const Group group = job().make_group("doomed", all.members());
    const auto aborted = ThrowsMessage<GroupAborted>(HasSubstr("aborted by rank 1: the disk is on fire"));
    for (int round = 0; round < 6; ++round) {
      // Rank 0 never joins in, so nothing but the abort can end these.
      std::array<int, 12> values{};
      Request pending;
      if (group.rank() == 0) pending = group.start_receive(values, 1);
      if (group.rank() > 0 && round % 2 == 0) pending = group.start_all_reduce(values);
      if (group.rank() > 0 && round % 2 == 1) pending = group.start_barrier();
      EXPECT_FALSE(pending.wait_for(Seconds(0.002)));
      all.barrier();
      const std::jthread other([&] {
        if (all.rank() == 1) group.abort("the disk is on fire");
      });
      EXPECT_THAT([&] { pending.wait_for(Seconds(30)); }, aborted);
      EXPECT_THAT([&] { group.barrier(); }, aborted);
      EXPECT_EQ(head_count(all), all.size());
      group.restart();
      EXPECT_EQ(head_count(group), group.size());
    }
  });
}

TEST(Abort, ARequestFromBeforeARestartIsAnError) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    const Group group = job().make_group("restarted", all.members());
    std::array<int, 1> value{};
    Request never = group.start_receive(value, (group.rank() + 1) % group.size());
    group.restart();
    EXPECT_THAT([&] { never.wait(); }, ThrowsMessage<Error>(HasSubstr("restarted before")));
  });
}

TEST(Health, APeerOutsideTheJobIsAnInvalidArgument) {
  EXPECT_THROW(job().check_health(job().size(), Seconds(1000)), std::invalid_argument);
  EXPECT_THROW(job().check_health(-1, Seconds(1000)), std::invalid_argument);
  EXPECT_EQ(job().check_health(job().rank(), Seconds(0)), Health::healthy);
}

volatile std::sig_atomic_t released = 0;

TEST(Health, APeerAnswersWhileItComputes) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    released = 0;
    std::signal(SIGUSR2, [](int) { released = 1; });
    const pid_t peer = all_gather_value(all, getpid())[1];
    // Rank 1 makes no call of any kind until rank 0 has its answers.
    while (all.rank() == 1 && released == 0) {
    }
    if (all.rank() != 0) return;
    for (int i = 0; i < 5; ++i) EXPECT_EQ(job().check_health(1, Seconds(30)), Health::healthy);
    kill(peer, SIGUSR2);
  });
}

bool is_stopped(pid_t process) {
  for (const auto& thread : std::filesystem::directory_iterator(fmt::format("/proc/{}/task", process))) {
    std::string stat;
    std::getline(std::ifstream(thread.path() / "stat"), stat);
    if (stat.find(") T ") == std::string::npos) return false;
  }
  return true;
}

TEST(Health, AStoppedPeerIsUnreachableUntilItGoesOn) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    const pid_t peer = all_gather_value(all, getpid())[1];
    if (all.rank() != 0) return;
    kill(peer, SIGSTOP);
    while (!is_stopped(peer)) std::this_thread::yield();
    EXPECT_EQ(job().check_health(1, Seconds(0.1)), Health::unreachable);
    kill(peer, SIGCONT);
    EXPECT_EQ(job().check_health(1, Seconds(30)), Health::healthy);
  });
}

TEST(SyncPoints, BringRanksOfDifferentPaceToTheSameStep) {
  on_all_ranks([](const Group& all) {
    SyncPoints& sync_points = job().sync_points();
    static Index step = 0;
    for (int round = 0; round < 8; ++round) {
      for (int i = 0; i < 10 * ((all.rank() + round) % all.size()); ++i) {
        EXPECT_EQ(sync_points.reached(++step), 0);
      }
      all.barrier();
      const SyncPoints::Reasons called = 1U << round;
      if (all.rank() == round % all.size()) sync_points.call(called);
      SyncPoints::Reasons reasons = 0;
      while ((reasons = sync_points.reached(++step)) == 0) {
        std::this_thread::sleep_for(Seconds(2e-4 * (1 + all.rank())));
      }
      EXPECT_EQ(reasons, called);
      EXPECT_THAT(all_gather_value(all, step), Each(step));
    }
  });
}

}  // namespace
}  // namespace codistill::testing
