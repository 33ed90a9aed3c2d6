#include "support/ranks.hpp"

// These fail on purpose. e2e/test_suites.py runs them to see that the harness says so.
namespace codistill {
namespace {

TEST(DISABLED_Harness, LastRankFailsWhileOthersWait) {
  testing::on_all_ranks([](const Group& group) {
    ASSERT_NE(group.rank(), group.size() - 1) << "only the last rank says this";
    group.barrier();
  });
}

TEST(DISABLED_Harness, NeedsManyRanks) {
  testing::on_all_ranks({.ranks = 99}, [](const Group&) { FAIL() << "this must not run"; });
}

}  // namespace
}  // namespace codistill
