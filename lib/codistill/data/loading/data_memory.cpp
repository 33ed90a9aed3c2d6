#include "codistill/data/loading/data_memory.hpp"

namespace codistill {
namespace {

constexpr double kDefaultShare = 0.75;
/// The rest is for a small test set, and for the marks of held-out rows.
constexpr double kShareOfStreams = 0.8;
constexpr Index kListBytesPerRow = 3 * sizeof(Index);
/// Larger windows would mix no better, and delay the first step.
constexpr Index kLargestWindowBytes = 1'000'000'000;
constexpr Index kMostWindowRows = 2'000'000;

/// Many blocks in a window mix a sorted file well. Each should still be worth a read.
Index rows_in_a_block(const RowFormat& rows, Index window_rows) {
  constexpr Index kMostBlocks = 1'000'000;
  const Index worth_a_read = std::min(divide_up(128 << 10, rows.row_bytes()), divide_up(window_rows, 64));
  return std::max({window_rows / 256, worth_a_read, divide_up(rows.rows, kMostBlocks)});
}

}  // namespace

double bytes_in_memory(const RowFormat& rows) {
  return static_cast<double>(rows.rows) * static_cast<double>(rows.row_bytes() + kListBytesPerRow);
}

DataMemory::DataMemory(const DataOptions& options, int teams, std::span<const RankSets> ranks,
                       std::optional<BlockOrder> earlier, Index columns)
    : budget(options.data_memory.value_or(kDefaultShare *
                                          std::ranges::min(ranks, {}, &RankSets::total_memory).total_memory)),
      order(earlier.value_or(BlockOrder())) {
  const double free = std::ranges::min(ranks, {}, &RankSets::free_memory).free_memory;
  const RowFormat training = std::ranges::max(ranks, {}, [](const RankSets& sets) {
                               return bytes_in_memory(sets.training);
                             }).training;
  const RowFormat &test = ranks.front().test, &validation = ranks.front().validation;
  double taken = bytes_in_memory(training);
  // One-hot rows are nearly all zeros. Those are made as they are needed, in the order that they would have
  // in memory.
  constexpr double kOneHotBudget = 64e6;
  constexpr Index kLeastExpansion = 16;
  const bool stays_compact = columns > 0 && training.width >= kLeastExpansion * columns &&
                             !options.data_memory && taken > kOneHotBudget &&
                             static_cast<double>(training.rows * columns) * sizeof(float) < budget / 4;
  if (stays_compact && order.window_rows == 0) {
    budget = std::min(budget, kOneHotBudget);
    earlier = order;
  }
  // Streaming rows that are shuffled as one takes a read for each, so that is the last resort.
  const bool should_stay =
      !stays_compact && earlier && order.window_rows == 0 && !options.data_memory && taken <= free;
  if (taken > budget && !should_stay) {
    const auto slots = 2.0 * teams;  // All teams may be on one node.
    const auto row_bytes = static_cast<double>(training.row_bytes() + kListBytesPerRow);
    const Index batch = std::min(options.batch_size, training.rows);
    const Index rows = std::min({static_cast<Index>(kShareOfStreams * budget / slots / row_bytes),
                                 kLargestWindowBytes / training.row_bytes(), kMostWindowRows});
    slot_rows = std::max<Index>(rows / batch, 1) * batch;
    if (!earlier) order = {rows_in_a_block(training, slot_rows), slot_rows};
    if (order.window_rows > 0) slot_rows = std::min(slot_rows, divide_up(order.window_rows, batch) * batch);
    taken = slots * row_bytes * static_cast<double>(slot_rows);
  }
  streams_test = test.rows > 0 && taken + bytes_in_memory(test) > budget;
  taken += streams_test ? 0 : bytes_in_memory(test);
  streams_validation = validation.rows > 0 && taken + bytes_in_memory(validation) > budget;
  left = std::min(budget, free) - taken - (streams_validation ? 0 : bytes_in_memory(validation));
}

double DataMemory::bytes_kept(const RankSets& sets) const {
  return (streams_training() ? 0 : bytes_in_memory(sets.training)) +
         (streams_test ? 0 : bytes_in_memory(sets.test)) +
         (streams_validation ? 0 : bytes_in_memory(sets.validation));
}

}  // namespace codistill
