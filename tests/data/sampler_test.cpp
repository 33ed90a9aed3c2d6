#include "codistill/data/sampler.hpp"

#include <random>

#include "codistill/data/row_list.hpp"
#include "codistill/data/shuffle.hpp"
#include "support/ranks.hpp"

namespace codistill {
namespace {

using ::testing::UnorderedElementsAreArray;

std::vector<Index> batch_in(const Sampler& sampler, Sampler::Window window, Index step) {
  EXPECT_TRUE(window.steps.contains(step));
  EXPECT_TRUE(std::ranges::is_sorted(window.rows));
  const Range positions = sampler.batch_in(window.steps, std::ssize(window.order), step);
  const std::vector<Index> rows = std::move(window).rows_in_order();
  return {rows.begin() + positions.first, rows.begin() + positions.end()};
}

std::vector<Index> batch_at(const Sampler& sampler, Index step) {
  return batch_in(sampler, sampler.window_at(step), step);
}

RowSelection selection_of(const std::vector<Index>& rows) {
  std::vector<bool> chosen(rows.back() + 3);
  for (const Index row : rows) chosen[row] = true;
  return RowSelection(chosen);
}

TEST(Sampler, EachPassHoldsEveryRowOnceAndOnlyItsLastBatchIsShort) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Index> rows(1 + random() % 60);
    for (Index i = 0; i < std::ssize(rows); ++i) rows[i] = 3 * i + 1;
    const auto batch_size = static_cast<Index>(1 + random() % (trial % 4 == 0 ? 70 : 7));
    const BlockOrder blocks{static_cast<Index>(1 + random() % 9), static_cast<Index>(1 + random() % 40)};
    const Sampler sampler(selection_of(rows), batch_size, random(), trial % 3 == 0 ? BlockOrder() : blocks);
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
  Sampler unbroken(RowSelection(50), 8, 7);
  for (Index step = 0; step < 30; ++step) {
    Sampler resumed(RowSelection(50), 8, 7);
    EXPECT_EQ(batch_at(resumed, step), batch_at(unbroken, step)) << step;
  }
}

TEST(Sampler, KeepsFileOrderWithoutASeed) {
  Sampler sampler(selection_of({4, 5, 9}), 2, std::nullopt, {3, 2});
  EXPECT_EQ(batch_at(sampler, 1), (std::vector<Index>{9}));
  EXPECT_EQ(batch_at(sampler, 2), (std::vector<Index>{4, 5}));
}

TEST(Sampler, MakesEveryOrderEquallyOften) {
  Sampler sampler(RowSelection(4), 4, 3);
  std::map<std::vector<Index>, int> orders;
  for (Index pass = 0; pass < 24'000; ++pass) ++orders[batch_at(sampler, pass)];
  ASSERT_EQ(orders.size(), 24);
  for (const auto& [order, count] : orders) EXPECT_NEAR(count, 1000, 130);  // Four standard deviations.
}

TEST(Sampler, APartOfAWindowHasTheSameBatches) {
  const Sampler sampler(RowSelection(203), 8, 5, {7, 64});
  for (Index step = 0; step < 60; ++step) {
    const Sampler::Window window = sampler.window_at(step);
    const Sampler::Window part = sampler.part_of(window, window.steps.overlap({step - 1, 3}));
    EXPECT_LE(part.rows.size(), 24);
    EXPECT_EQ(batch_in(sampler, part, step), batch_at(sampler, step)) << step;
  }
}

TEST(Sampler, BlocksMixASortedFileInEveryWindowAndAnewInEveryPass) {
  const Sampler sampler(RowSelection(10'100), 100, 1, {4, 1000});
  for (Index step = 0; step < 101; ++step) {
    const std::vector<Index> batch = batch_at(sampler, step);
    EXPECT_NEAR(std::ranges::count_if(batch, [](Index row) { return row < 5050; }), 50, 25) << step;
  }
  EXPECT_NE(sampler.window_at(0).rows, sampler.window_at(101).rows);
}

TEST(HoldOut, DividesTheRowsByTheSeed) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 50; ++trial) {
    const auto rows = static_cast<Index>(1 + random() % 100);
    const auto count = static_cast<Index>(random() % rows);
    const RowSplit split = hold_out(rows, count, trial);
    std::vector<Index> merged;
    std::ranges::merge(split.training.list(), split.validation.list(), std::back_inserter(merged));
    EXPECT_EQ(merged, all_rows(rows));
    EXPECT_EQ(split.validation.size(), count);
    std::vector<Index> shuffled = all_rows(rows);
    Shuffle{static_cast<std::uint64_t>(trial), Draw::validation}.apply(shuffled);
    EXPECT_THAT(split.validation.list(), UnorderedElementsAreArray(shuffled.data(), count));
  }
  EXPECT_NE(hold_out(100, 20, 1).validation.list(), hold_out(100, 20, 2).validation.list());
}

}  // namespace
}  // namespace codistill
