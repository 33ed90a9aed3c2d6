#include "codistill/train/step/batch_cut.hpp"

#include <gtest/gtest.h>

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/train/step/team_buffers.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::Draws;

/// The sum of a batch of single values, as a team of this size would compute a gradient.
float sum_by_team(const TrainOptions& options, int team_size, Index most_rows, ConstFloats batch) {
  const BatchCut cut(options, team_size, most_rows);
  const DeviceBuffer<float> sums("sums", std::ssize(cut.terms()));
  Index next_row = 0;
  for (int rank = 0; rank < team_size; ++rank) {
    for (Index number = 0; number < cut.passes(rank); ++number) {
      const Pass pass = cut.pass(rank, number, batch.size());
      EXPECT_EQ(pass.rows.first, next_row);
      EXPECT_LE(pass.rows.count, cut.most_pass_rows());
      EXPECT_EQ(cut.terms().at(pass.term).rank, rank);
      next_row = pass.rows.end();
      sum_columns(batch.window(pass.rows), sums.window({pass.term, 1}), pass.adds_to_term,
                  cut.grain_rows(batch.size()));
    }
  }
  EXPECT_EQ(next_row, batch.size());
  const Floats home = sums.window({cut.terms_of(team_size - 1).first, 1});
  sum_terms(
      std::span(cut.terms()).first(cut.terms_in_use(batch.size())),
      [&](Index term) {
        return sums.window({term, 1});
      },
      home);
  return to_host(home).front();
}

TEST(BatchCut, TakesEachRowOnceAndWithGrainsSumsAlikeInAnyTeam) {
  Draws draws(4);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const TrainOptions usual{.accumulate = draws.between(1, 4)};
    const TrainOptions reproducible{.reproducible = true, .grains = draws.between(1, 24)};
    const Index most_rows = draws.between(1, 150);
    const auto batch = testing::on_device(draws.floats(draws.between(1, most_rows)));
    const float alone = sum_by_team(reproducible, 1, most_rows, batch);
    for (int size = 1; size <= reproducible.grains; ++size) {
      ASSERT_EQ(sum_by_team(reproducible, size, most_rows, batch), alone) << size << " ranks";
      ASSERT_NEAR(sum_by_team(usual, size, most_rows, batch), alone, 2e-5) << size << " ranks";
    }
  }
}

}  // namespace
}  // namespace codistill
