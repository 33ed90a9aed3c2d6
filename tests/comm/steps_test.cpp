#include "codistill/comm/detail/steps.hpp"

#include <deque>
#include <map>
#include <random>

#include "support/ranks.hpp"

namespace codistill::detail {
namespace {

using Values = std::vector<Index>;

/// Runs the steps of all members of a group in one process, so that it can be larger than any test's job.
class Simulation {
 public:
  Simulation(const Operation& operation, const std::vector<Values>& buffers) : members_(buffers.size()) {
    const auto size = static_cast<int>(buffers.size());
    for (int rank = 0; rank < size; ++rank) {
      Member& member = members_[rank];
      member.memory = buffers[rank];
      member.memory.resize(operation.count + plan_steps(operation, rank, size, member.steps));
    }
    for (bool has_moved = true; has_moved; rounds_ += has_moved ? 1 : 0) {
      has_moved = false;
      for (int rank = 0; rank < size; ++rank) has_moved = begin_round(rank) || has_moved;
      for (int rank = 0; rank < size; ++rank) receive(rank);
    }
  }

  bool has_ended() const {
    return std::ranges::all_of(
               members_,
               [](const Member& one) { return one.next == one.steps.size() && one.awaited.empty(); }) &&
           std::ranges::all_of(under_way_, [](const auto& lane) { return lane.second.empty(); });
  }
  int rounds() const { return rounds_; }
  Values values(int rank, Range range) const {
    return {members_[rank].memory.begin() + range.first, members_[rank].memory.begin() + range.end()};
  }

 private:
  struct Member {
    Values memory;
    std::vector<Step> steps, awaited;
    std::size_t next = 0;
  };

  bool begin_round(int rank) {
    Member& member = members_[rank];
    if (!member.awaited.empty() || member.next == member.steps.size()) return false;
    for (const int round = member.steps[member.next].round;
         member.next < member.steps.size() && member.steps[member.next].round == round; ++member.next) {
      const Step& step = member.steps[member.next];
      if (step.kind == Step::send) under_way_[{rank, step.peer}].push_back(values(rank, step.values));
      if (step.kind == Step::receive) member.awaited.push_back(step);
      for (Index i = 0; !step.is_message() && i < step.values.count; ++i) {
        Index& target = member.memory.at(step.values.first + i);
        target = member.memory.at(step.source + i) + (step.kind == Step::reduce ? target : 0);
      }
    }
    return true;
  }

  void receive(int rank) {
    std::erase_if(members_[rank].awaited, [&](const Step& step) {
      std::deque<Values>& lane = under_way_[{step.peer, rank}];
      if (lane.empty()) return false;
      EXPECT_EQ(std::ssize(lane.front()), step.values.count);
      std::ranges::copy(lane.front(), members_[rank].memory.begin() + step.values.first);
      lane.pop_front();
      return true;
    });
  }

  std::vector<Member> members_;
  std::map<std::pair<int, int>, std::deque<Values>> under_way_;
  int rounds_ = 0;
};

TEST(Steps, GiveTheRightResultInGroupsOfAnySize) {
  std::mt19937 random(testing::job().rank());
  for (int size = 2; size <= 40; ++size) {
    for (const Index count : {Index{0}, Index{5}, 513 * Index{size} + 1}) {
      SCOPED_TRACE(fmt::format("{} members, {} values", size, count));
      std::vector<Values> buffers(size, Values(count));
      Values sum(count);
      for (Values& buffer : buffers) {
        for (Index i = 0; i < count; ++i) sum[i] += buffer[i] = static_cast<Index>(random() % 1000);
      }
      const auto root = static_cast<int>(random() % size);
      const Simulation reduced({.pattern = Pattern::all_reduce, .count = count, .element_bytes = 8}, buffers),
          broadcast({.pattern = Pattern::broadcast, .count = count, .element_bytes = 8, .peer = root},
                    buffers);
      ASSERT_TRUE(reduced.has_ended() && broadcast.has_ended());
      for (int rank = 0; rank < size; ++rank) {
        ASSERT_EQ(reduced.values(rank, {0, count}), sum);
        ASSERT_EQ(broadcast.values(rank, {0, count}), buffers[root]);
      }
    }
  }
}

TEST(Steps, OfASmallAllReduceCrossALinkOnce) {
  // One round of messages, and one that adds them up.
  const Operation vote{.pattern = Pattern::all_reduce, .count = 2, .element_bytes = 8};
  EXPECT_EQ(Simulation(vote, std::vector(16, Values(2))).rounds(), 2);
}

}  // namespace
}  // namespace codistill::detail
