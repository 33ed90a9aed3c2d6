#include <Kokkos_Core.hpp>
#include <algorithm>
#include <random>

#include "codistill/comm/sharing.hpp"
#include "codistill/core/system.hpp"
#include "comm/example.hpp"
#include "support/ranks.hpp"

namespace codistill::testing {
namespace {

using ::testing::ElementsAre;

/// Small enough for every type, and for its sum over a few ranks.
int value_of(int rank, Index index) { return static_cast<int>((rank * 5 + index * 3) % 13); }

/// A Kokkos view of any type, filled and read as ints, so that one test body serves all types.
template <class T>
struct Values {
  Values(int rank, Index count) : view("values", count) {
    const auto host = Kokkos::create_mirror_view(view);
    for (Index i = 0; i < count; ++i) host(i) = static_cast<T>(value_of(rank, i));
    Kokkos::deep_copy(view, host);
  }
  std::vector<int> read() const {
    const auto host = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), view);
    return {host.data(), host.data() + host.size()};
  }

  Kokkos::View<T*> view;
};

struct Results {
  std::vector<int> reduced, scattered, gathered, broadcast, received;
};

struct Case {
  Index block;
  Reduction reduction;
  int root;
  bool blocking;
};

template <class T>
Results run_case(const Group& group, Case c) {
  const auto fresh = [&] { return Values<T>(group.rank(), c.block * group.size()); };
  const auto reduced = fresh(), scattered = fresh(), gathered = fresh(), broadcast = fresh(),
             received = fresh();
  const auto sent = fresh();
  const int next = (group.rank() + 1) % group.size();
  const int before = (group.rank() + group.size() - 1) % group.size();
  Request sending = group.start_send(sent.view, next);
  if (c.blocking) {
    group.receive(received.view, before);
    group.all_reduce(reduced.view, c.reduction);
    group.reduce_scatter(scattered.view, c.reduction);
    group.all_gather(gathered.view);
    group.broadcast(broadcast.view, c.root);
    group.barrier();
  } else {
    std::array requests{group.start_receive(received.view, before),
                        group.start_all_reduce(reduced.view, c.reduction),
                        group.start_reduce_scatter(scattered.view, c.reduction),
                        group.start_all_gather(gathered.view),
                        group.start_broadcast(broadcast.view, c.root),
                        group.start_barrier()};
    std::for_each(requests.rbegin(), requests.rend(), [](Request& request) { request.wait(); });
  }
  sending.wait();
  return {reduced.read(), scattered.read(), gathered.read(), broadcast.read(), received.read()};
}

int combine(Reduction reduction, int a, int b) {
  return std::array{a + b, std::min(a, b), std::max(a, b), a ^ b}.at(static_cast<std::size_t>(reduction));
}

void expect_right(const Group& group, Case c, const Results& results) {
  for (Index i = 0; i < c.block * group.size(); ++i) {
    int total = value_of(0, i);
    for (int rank = 1; rank < group.size(); ++rank) total = combine(c.reduction, total, value_of(rank, i));
    const int owner = static_cast<int>(i / c.block);
    ASSERT_EQ(results.reduced[i], total) << i;
    ASSERT_EQ(owner == group.rank() ? results.scattered[i] : total, total) << i;
    ASSERT_EQ(results.gathered[i], value_of(owner, i)) << i;
    ASSERT_EQ(results.broadcast[i], value_of(c.root, i)) << i;
    ASSERT_EQ(results.received[i], value_of((group.rank() + group.size() - 1) % group.size(), i)) << i;
  }
}

constexpr std::array kTypes{run_case<float>,        run_case<double>,        run_case<std::int8_t>,
                            run_case<std::int16_t>, run_case<std::int32_t>,  run_case<std::int64_t>,
                            run_case<std::uint8_t>, run_case<std::uint16_t>, run_case<std::uint32_t>,
                            run_case<std::uint64_t>};

TEST(Collectives, AreRightForEveryTypeReductionAndSizeBlockingOrNot) {
  on_all_ranks([](const Group& group) {
    for (std::size_t type = 0; type < kTypes.size(); ++type) {
      int turn = 0;
      for (const Index block : {0, 1, 7, 20'001}) {
        for (int reduction = 0; reduction < (type < 2 ? 3 : 4); ++reduction, ++turn) {
          SCOPED_TRACE(fmt::format("type {}, block {}, reduction {}", type, block, reduction));
          const Case c{block, static_cast<Reduction>(reduction), turn % group.size(),
                       (turn + block) % 2 == 0};
          expect_right(group, c, kTypes[type](group, c));
        }
      }
    }
  });
}

TEST(Collectives, WorkOnAnyListOfRanksInItsOrder) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    std::mt19937 random(5);
    for (int trial = 0; trial < 20; ++trial) {
      std::vector<int> ranks = rank_range(0, all.size());
      std::shuffle(ranks.begin(), ranks.end(), random);
      ranks.resize(1 + random() % ranks.size());
      const Case c{1 + static_cast<Index>(random() % 3000), Reduction::sum,
                   static_cast<int>(random() % ranks.size()), trial % 2 == 0};
      if (std::count(ranks.begin(), ranks.end(), all.rank()) == 0) continue;
      const Group group = job().make_group("some", ranks);
      EXPECT_EQ(all_gather_value(group, all.rank()), ranks);
      expect_right(group, c, run_case<float>(group, c));
    }
  });
}

TEST(Collectives, CarryMoreThanTwoToThe31Bytes) {
  if (job().size() != 2) GTEST_SKIP() << "needs exactly 2 ranks";
  if (reduced(job().world(), available_node_memory(), Reduction::min) < 10e9) GTEST_SKIP() << "needs 10 GB";
  on_all_ranks([](const Group& group) {
    constexpr Index kCount = (Index{1} << 31) + 4096;
    const Kokkos::View<std::uint8_t*, Kokkos::HostSpace> bytes("bytes", kCount);
    // A prime stride meets every piece of the transfer at another index.
    std::vector<Index> indices{kCount - 1};
    for (Index i = 0; i < kCount - 1; i += 1'000'003) indices.push_back(i);
    const auto expect_after = [&](const char* name, const std::function<void()>& operation,
                                  const std::function<int(Index)>& expected) {
      for (const Index i : indices) bytes(i) = value_of(group.rank(), i);
      operation();
      for (const Index i : indices) {
        ASSERT_TRUE(expected(i) < 0 || bytes(i) == expected(i)) << name << " " << i;
      }
    };
    const auto sum = [](Index i) { return value_of(0, i) + value_of(1, i); };
    const auto owner = [](Index i) { return static_cast<int>(i / (kCount / 2)); };
    expect_after(
        "all-reduce", [&] { group.all_reduce(bytes); }, sum);
    expect_after(
        "broadcast", [&] { group.broadcast(bytes, 1); }, [](Index i) { return value_of(1, i); });
    expect_after(
        "all-gather", [&] { group.all_gather(bytes); }, [&](Index i) { return value_of(owner(i), i); });
    expect_after(
        "reduce-scatter", [&] { group.reduce_scatter(bytes); },
        [&](Index i) { return owner(i) == group.rank() ? sum(i) : -1; });
    expect_after(
        "send", [&] { group.rank() == 0 ? group.send(bytes, 1) : group.receive(bytes, 0); },
        [](Index i) { return value_of(0, i); });
  });
}

TEST(Collectives, RefuseBadArgumentsBeforeSendingAnything) {
  on_all_ranks({.ranks = 2}, [](const Group& group) {
    const Kokkos::View<float**, Kokkos::LayoutRight> matrix("matrix", 4, 4);
    EXPECT_THROW(group.all_reduce(Kokkos::subview(matrix, Kokkos::ALL, 1)), std::invalid_argument);
    EXPECT_THROW(group.all_reduce(matrix, Reduction::bit_xor), std::invalid_argument);
    EXPECT_THROW(group.broadcast(matrix, group.size()), std::invalid_argument);
    EXPECT_THROW(group.send(matrix, -1), std::invalid_argument);
    EXPECT_THROW(group.all_gather(std::vector<int>(group.size() + 1)), std::invalid_argument);
    const int own = group.rank();
    for (const std::vector<int>& ranks :
         {std::vector<int>{}, {own, own}, {own, -1}, {own, group.size()}, {own ^ 1}}) {
      EXPECT_THROW(job().make_group("bad", ranks), std::invalid_argument);
    }
    EXPECT_EQ(reduced(group, 1, Reduction::sum), group.size());
  });
}

TEST(Collectives, AnAbortedOperationKeepsItsViewAlive) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    const Group group = job().make_group("aborted", all.members());
    if (group.rank() == 0) {
      const Kokkos::View<float*> view("view", 100'000);
      Request lonely = group.start_all_reduce(view);
      group.abort("enough");
      EXPECT_THROW(lonely.wait(), GroupAborted);
      EXPECT_EQ(view.use_count(), 2);
    }
    all.barrier();
  });
}

TEST(Example, OfTheDocsGivesItsSum) {
  on_all_ranks({.ranks = 2}, [](const Group& all) {
    if (all.rank() > 1) return;
    const auto sum = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), sum_after_a_restart(job()));
    EXPECT_THAT((std::array{sum(0, 0), sum(0, 1), sum(0, 2), sum(1, 0), sum(1, 1), sum(1, 2)}),
                ElementsAre(8, 10, 12, 14, 16, 18));
  });
}

}  // namespace
}  // namespace codistill::testing
