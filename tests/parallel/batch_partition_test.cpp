#include "codistill/parallel/batch_partition.hpp"

#include <gtest/gtest.h>

#include <bit>

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/parallel/grain_sum.hpp"
#include "codistill/parallel/team_buffers.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;

/// The sum of a batch of single values, as a team of this size would compute a gradient.
float sum_by_team(const BatchOptions& options, int team_size, Index max_rows, ConstFloats batch) {
  const BatchPartition partition(options, team_size, max_rows);
  const DeviceBuffer<float> sums("sums", std::ssize(partition.partials()));
  Index next_row = 0;
  for (int rank = 0; rank < team_size; ++rank) {
    const GrainSum grains(partition, rank, 1);
    for (Index number = 0; number < partition.micro_batches(rank); ++number) {
      const MicroBatch micro_batch = partition.micro_batch(rank, number, batch.size());
      EXPECT_EQ(micro_batch.rows.first, next_row);
      EXPECT_LE(micro_batch.rows.count, partition.max_micro_batch_rows());
      EXPECT_EQ(partition.partials().at(micro_batch.partial).rank, rank);
      next_row = micro_batch.rows.end();
      if (options.reproducible && micro_batch.rows.count == 0) continue;
      const Floats partial = sums.subspan({micro_batch.partial, 1});
      sum_columns(batch.subspan(micro_batch.rows), grains.buffer_for(micro_batch, partial),
                  micro_batch.accumulate);
      grains.add(micro_batch, partial);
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

/// (0 + 1) + (2 + 3) and so on, by halves.
float by_halves(std::span<const float> values) {
  if (values.size() == 1) return values.front();
  const std::size_t half = std::bit_ceil(values.size()) / 2;
  return by_halves(values.first(half)) + by_halves(values.subspan(half));
}

TEST(Grains, AreAddedPairwise) {
  Draws draws(3);
  for (const Index grains : {1, 2, 3, 5, 6, 7, 8, 11, 64, 100, 4096}) {
    const std::vector<float> values = draws.floats(grains);
    EXPECT_EQ(sum_by_team({.reproducible = true, .grains = grains}, 1, grains, testing::on_device(values)),
              by_halves(values))
        << grains << " grains";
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
