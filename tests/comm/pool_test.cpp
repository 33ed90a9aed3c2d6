#include "codistill/comm/pool.hpp"

#include <unistd.h>

#include <future>
#include <thread>

#include "codistill/comm/topology.hpp"
#include "support/ranks.hpp"

namespace codistill::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

template <class Exception, class Work>
Exception caught(Work work) {
  try {
    work();
  } catch (const Exception& exception) {
    return exception;
  }
  throw std::logic_error("nothing was thrown");
}

int last_rank() { return job().size() - 1; }

TEST(Pool, InitializesOnceAndRunsManyTimesOnTheSameProcessesAndThreads) {
  thread_local int initialized = 0;
  Pool pool(job(), [](const Group&) { ++initialized; });
  const std::vector<pid_t> processes = all_gather_value(job().world(), getpid());
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(pool.run([](const Group&) { return getpid(); }), processes);
    EXPECT_THAT(pool.run([](const Group&) { return initialized; }), Each(1));
  }
}

TEST(Pool, ReturnsEveryRanksResultWhateverItsLength) {
  const auto texts =
      Pool(job()).run([](const Group& group) { return std::string(group.rank() * 9000, 'x'); });
  ASSERT_EQ(std::ssize(texts), job().size());
  for (std::size_t rank = 0; rank < texts.size(); ++rank) {
    EXPECT_EQ(texts[rank], std::string(rank * 9000, 'x'));
  }
}

TEST(Pool, AnExceptionArrivesWithTypeMessageAndRankAndThePoolGoesOn) {
  Pool pool(job());
  for (int thrower = 0; thrower < job().size(); ++thrower) {
    const auto error = caught<RankError>([&] {
      pool.run([&](const Group& group) {
        if (group.rank() == thrower) throw std::out_of_range("no such shelf");
        head_count(group);
      });
    });
    EXPECT_EQ(error.rank, thrower);
    EXPECT_EQ(error.type, "std::out_of_range");
    EXPECT_EQ(error.message, "no such shelf");
    EXPECT_THAT(pool.run(head_count), Each(job().size()));
  }
}

TEST(Pool, AnInitializersExceptionArrivesToo) {
  const auto initializer = [](const Group& group) {
    if (group.rank() == last_rank()) throw storage_error("no disk");
  };
  const auto error = caught<RankError>([&] { Pool(job(), initializer); });
  EXPECT_EQ(error.rank, last_rank());
  EXPECT_EQ(error.code(), ExitCode::storage);
}

/// Joins with a short timeout until the ranks have got to where they will stay.
template <class Task>
PoolTimeout settled_timeout(Task& task, const std::vector<int>& ranks) {
  for (int tries = 0;; ++tries) {
    auto timeout = caught<PoolTimeout>([&] { task.join(Seconds(0.02)); });
    if (timeout.ranks == ranks || tries == 500) return timeout;
  }
}

TEST(Pool, AJoinThatTimesOutNamesTheLateRankAndCanBeRepeated) {
  Pool pool(job());
  std::promise<void> go;
  auto task = pool.start([&](const Group& group) {
    if (group.rank() == last_rank()) go.get_future().wait();
    return head_count(group);
  });
  const PoolTimeout timeout = settled_timeout(task, {last_rank()});
  EXPECT_THAT(timeout.ranks, ElementsAre(last_rank()));
  EXPECT_THAT(timeout.what(), HasSubstr("had not finished"));
  EXPECT_THROW(pool.run(head_count), std::logic_error);
  go.set_value();
  EXPECT_THAT(task.join(), Each(job().size()));
}

TEST(Pool, AnExceptionThatLeavesRanksInAnotherGroupIsInTheTimeout) {
  if (job().size() < 2) GTEST_SKIP() << "needs 2 ranks";
  Pool pool(job());
  const Group other = job().make_group("other", job().world().members());
  auto task = pool.start([&](const Group& group) {
    if (group.rank() == 1) throw std::domain_error("negative mass");
    other.barrier();
  });
  std::string message;
  for (int tries = 0; tries < 500 && message.find("mass") == std::string::npos; ++tries) {
    message = settled_timeout(task, {1}).what();
  }
  EXPECT_THAT(message, HasSubstr("negative mass"));
  other.abort("given up");
  EXPECT_EQ(caught<RankError>([&] { task.join(); }).rank, 1);
}

TEST(Pool, CancellingFreesRanksThatWaitForEachOther) {
  Pool pool(job());
  auto task = pool.start(
      [](const Group& group) { group.receive(std::array<int, 1>{}, (group.rank() + 1) % group.size()); });
  if (job().rank() == 0) task.cancel("a deadlock");
  EXPECT_THAT([&] { task.join(); }, ThrowsMessage<RankError>(HasSubstr("a deadlock")));
  EXPECT_THAT(pool.run(head_count), Each(job().size()));
}

TEST(Topology, GivesEachRankItsRoleAndIndex) {
  const Topology topology(6, 2, 2);
  std::vector<Role> roles(6);
  for (int rank = 0; rank < 6; ++rank) roles[rank] = topology.role_of(rank);
  EXPECT_EQ(roles, (std::vector<Role>{{Role::chief, 0},
                                      {Role::worker, 0},
                                      {Role::worker, 1},
                                      {Role::worker, 2},
                                      {Role::evaluator, 0},
                                      {Role::evaluator, 1}}));
  EXPECT_THAT([] { Topology(5, 2); }, ThrowsMessage<Error>(HasSubstr("Start 4 or 6 ranks")));
  EXPECT_THROW(Topology(2, 1, 3), Error);
}

TEST(Topology, ListsTheThreeFamiliesOfGroups) {
  const Topology topology(8, 2);
  EXPECT_THAT(topology.team(1), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(topology.model_group(0), ElementsAre(0, 4, 5, 6, 7));
  EXPECT_THAT(topology.model_group(1), ElementsAre(4, 0, 1, 2, 3));
  EXPECT_THAT(topology.partners(2), ElementsAre(2, 6));
}

TEST(Topology, ItsGroupsReachTheirMembers) {
  on_all_ranks([](const Group& all) {
    for (int teams = 1; teams <= all.size(); ++teams) {
      if (all.size() % teams != 0) continue;
      const Topology topology(all.size(), teams);
      const TeamGroups groups(job(), topology);
      EXPECT_EQ(all_gather_value(groups.team, all.rank()), topology.team(groups.index));
      EXPECT_EQ(all_gather_value(groups.partners, all.rank()), topology.partners(groups.team.rank()));
      for (int team = 0; team < teams; ++team) {
        if (!groups.model_groups[team]) continue;
        EXPECT_EQ(all_gather_value(*groups.model_groups[team], all.rank()), topology.model_group(team));
      }
    }
  });
}

}  // namespace
}  // namespace codistill::testing
