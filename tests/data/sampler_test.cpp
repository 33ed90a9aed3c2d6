#include "codistill/data/sampler.hpp"

#include <random>

#include "support/ranks.hpp"

namespace codistill {
namespace {

using ::testing::UnorderedElementsAreArray;

std::vector<Index> batch_at(Sampler& sampler, Index step) { return to_host(sampler.rows_for(step)); }

TEST(Sampler, EachPassHoldsEveryRowOnceAndOnlyItsLastBatchIsShort) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Index> rows(1 + random() % 60);
    for (Index i = 0; i < std::ssize(rows); ++i) rows[i] = 3 * i + 1;
    const auto batch_size = static_cast<Index>(1 + random() % 70);
    Sampler sampler(rows, batch_size, random());
    for (Index step = 0, pass = 0; pass < 3; ++pass) {
      std::vector<Index> seen;
      while (seen.size() < rows.size()) {
        const std::vector<Index> batch = batch_at(sampler, step++);
        ASSERT_EQ(std::ssize(batch), std::min(batch_size, std::ssize(rows) - std::ssize(seen)));
        seen.insert(seen.end(), batch.begin(), batch.end());
      }
      EXPECT_THAT(seen, UnorderedElementsAreArray(rows));
    }
  }
}

TEST(Sampler, ABatchDependsOnTheStepAndNotOnThoseBeforeIt) {
  Sampler unbroken(all_rows(50), 8, 7);
  for (Index step = 0; step < 30; ++step) {
    Sampler resumed(all_rows(50), 8, 7);
    EXPECT_EQ(batch_at(resumed, step), batch_at(unbroken, step)) << step;
  }
}

TEST(Sampler, KeepsFileOrderWithoutASeed) {
  Sampler sampler({4, 5, 9}, 2, std::nullopt);
  EXPECT_EQ(batch_at(sampler, 1), (std::vector<Index>{9}));
  EXPECT_EQ(batch_at(sampler, 2), (std::vector<Index>{4, 5}));
}

TEST(Sampler, MakesEveryOrderEquallyOften) {
  Sampler sampler(all_rows(4), 4, 3);
  std::map<std::vector<Index>, int> orders;
  for (Index pass = 0; pass < 24'000; ++pass) ++orders[batch_at(sampler, pass)];
  ASSERT_EQ(orders.size(), 24);
  for (const auto& [order, count] : orders) EXPECT_NEAR(count, 1000, 130);  // Four standard deviations.
}

TEST(HoldOut, DividesTheRowsByTheSeed) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 50; ++trial) {
    const auto rows = static_cast<Index>(1 + random() % 100);
    const auto count = static_cast<Index>(random() % rows);
    const RowSplit split = hold_out(rows, count, trial);
    std::vector<Index> merged;
    std::ranges::merge(split.training, split.validation, std::back_inserter(merged));
    EXPECT_EQ(merged, all_rows(rows));
    EXPECT_EQ(std::ssize(split.validation), count);
  }
  EXPECT_NE(hold_out(100, 20, 1).validation, hold_out(100, 20, 2).validation);
}

}  // namespace
}  // namespace codistill
