#include "codistill/comm/shared_memory.hpp"

#include <gtest/gtest.h>

#include "support/ranks.hpp"

namespace codistill {
namespace {

TEST(SharedMemory, StartsZeroedAndShowsEachRankWhatTheOthersWrote) {
  testing::on_all_ranks([](const Group& group) {
    auto memory = share_memory(group, (group.size() + 1) * Index{sizeof(int)});
    ASSERT_NE(memory, nullptr);
    int* values = static_cast<int*>(memory.get());
    values[group.rank()] = 100 + group.rank();
    if (group.rank() == 0 && group.size() > 1) memory.reset();  // It outlives the rank that made it.
    group.barrier();
    if (!memory) return;
    for (int rank = 0; rank < group.size(); ++rank) EXPECT_EQ(values[rank], 100 + rank);
    EXPECT_EQ(values[group.size()], 0);
  });
}

TEST(SharedMemory, IsRefusedToAllWhereThereCannotBeSoMuch) {
  testing::on_all_ranks([](const Group& group) { EXPECT_EQ(share_memory(group, Index{1} << 60), nullptr); });
}

}  // namespace
}  // namespace codistill
