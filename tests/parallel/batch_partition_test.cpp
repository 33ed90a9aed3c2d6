#include "codistill/parallel/batch_partition.hpp"

#include <gtest/gtest.h>

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/parallel/team_buffers.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;

/// The sum of a batch of single values, as a team of this size would compute a gradient.
float sum_by_team(const BatchOptions& options, int team_size, Index max_rows, ConstFloats batch,
                  BatchNeeds needs = {}) {
  const BatchPartition partition(options, team_size, max_rows, needs);
  const DeviceBuffer<float> sums("sums", std::ssize(partition.partials()));
  Index next_row = 0;
  for (int rank = 0; rank < team_size; ++rank) {
    for (Index number = 0; number < partition.micro_batches(rank); ++number) {
      const MicroBatch micro_batch = partition.micro_batch(rank, number, batch.size());
      EXPECT_EQ(micro_batch.rows.first, next_row);
      EXPECT_LE(micro_batch.rows.count, partition.max_micro_batch_rows());
      EXPECT_EQ(partition.partials().at(micro_batch.partial).rank, rank);
      next_row = micro_batch.rows.end();
      sum_columns(batch.subspan(micro_batch.rows), sums.subspan({micro_batch.partial, 1}),
                  micro_batch.accumulate, needs.sums_by_grain ? partition.grain_rows(batch.size()) : 0);
    }
  }
  EXPECT_EQ(next_row, batch.size());
  const Floats result = sums.subspan({partition.partials_of(team_size - 1).first, 1});
  sum_partials(
      std::span(partition.partials()).first(partition.partials_in_use(batch.size())),
      [&](Index partial) {
        return sums.subspan({partial, 1});
      },
      result);
  return to_host(result).front();
}

TEST(BatchPartition, TakesEachRowOnceAndWithGrainsSumsAlikeInAnyTeam) {
  Draws draws(4);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const BatchOptions usual{.accumulate = draws.between(1, 4)};
    const BatchOptions reproducible{.reproducible = true, .grains = draws.between(1, 24)};
    const Index max_rows = draws.between(1, 150);
    const auto batch = testing::on_device(draws.floats(draws.between(1, max_rows)));
    const float alone = sum_by_team(reproducible, 1, max_rows, batch);
    for (int size = 1; size <= reproducible.grains; ++size) {
      ASSERT_EQ(sum_by_team(reproducible, size, max_rows, batch), alone) << size << " ranks";
      ASSERT_NEAR(sum_by_team(usual, size, max_rows, batch), alone, 2e-5) << size << " ranks";
    }
  }
}

TEST(BatchPartition, SumsAlikeInAnyTeamForOperatorsThatKnowNoGrains) {
  Draws draws(5);
  for (int trial = 0; trial < 50; ++trial) {
    const BatchOptions options{.reproducible = true, .grains = draws.between(1, 12)};
    const auto batch = testing::on_device(draws.floats(draws.between(1, 150)));
    const float alone = sum_by_team(options, 1, 150, batch, {.sums_by_grain = false});
    for (int size = 2; size <= options.grains; ++size)
      ASSERT_EQ(sum_by_team(options, size, 150, batch, {.sums_by_grain = false}), alone) << trial;
  }
}

TEST(BatchPartition, GivesBatchStatisticsTheSameRowsInAnyTeam) {
  Draws draws(6);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const BatchOptions options{.accumulate = draws.between(1, 5)};
    const Index max_rows = draws.between(1, 20), rows = draws.between(1, max_rows);
    const auto size = static_cast<int>(draws.between(2, 6));
    const BatchPartition alone(options, 1, max_rows, {.has_batch_statistics = true});
    const BatchPartition shared(options, size, max_rows, {.has_batch_statistics = true});
    for (Index number = 0; number < alone.micro_batches(0); ++number) {
      const Range expected = alone.micro_batch(0, number, rows).rows;
      Index next_row = expected.first;
      for (int rank = 0; rank < size; ++rank) {
        ASSERT_EQ(shared.micro_batches(rank), alone.micro_batches(0));
        const Range own = shared.micro_batch(rank, number, rows).rows;
        ASSERT_EQ(own.first, next_row);
        ASSERT_LE(own.count, shared.max_micro_batch_rows());
        next_row = own.end();
      }
      ASSERT_EQ(next_row, expected.end());
    }
  }
}

}  // namespace
}  // namespace codistill
