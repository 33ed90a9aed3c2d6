#include "codistill/data/sampler.hpp"

#include "codistill/core/heartbeat.hpp"
#include "codistill/data/row_list.hpp"
#include "codistill/data/shuffle.hpp"

namespace codistill {

RowSelection::RowSelection(std::vector<bool> chosen)
    : rows_(std::ssize(chosen)),
      size_(std::ranges::count(chosen, true)),
      span_{0, rows_},
      chosen_(std::make_shared<const std::vector<bool>>(std::move(chosen))) {}

RowSelection RowSelection::part(int part, int parts) const {
  std::vector<bool> chosen(rows_);
  for (Index row = part; row < rows_; row += parts) chosen[row] = contains(row);
  return RowSelection(std::move(chosen));
}

Index RowSelection::count_in(Range rows) const {
  return chosen_ ? std::count(chosen_->begin() + rows.first, chosen_->begin() + rows.end(), true)
                 : rows.overlap(span_).count;
}

std::vector<Index> RowSelection::list() const {
  std::vector<Index> rows;
  rows.reserve(size_);
  for (Index row = 0; row < rows_; ++row) {
    if (contains(row)) rows.push_back(row);
  }
  return rows;
}

// Selects the first `count` rows of a shuffle, by undoing its swaps on a bitmap rather than a list of rows.
RowSplit hold_out(Index rows, Index count, std::uint64_t seed) {
  if (count == 0) return {RowSelection(rows), RowSelection()};
  std::vector<bool> held(rows);
  std::fill_n(held.begin(), count, true);
  const Shuffle shuffle{seed, Draw::validation};
  for (Index last = count + 1; last <= rows; ++last) {
    std::vector<bool>::swap(held[last - 1], held[shuffle.partner(last)]);
    if (last % (1 << 20) == 0) heartbeat();
  }
  std::vector<bool> kept = held;
  kept.flip();
  return {RowSelection(std::move(kept)), RowSelection(std::move(held))};
}

std::vector<Index> Sampler::Window::rows_in_order() && {
  for (Index& index : order) index = rows[index];
  return std::move(order);
}

Sampler::Sampler(RowSelection rows, Index batch_size, std::optional<std::uint64_t> seed, BlockOrder blocks)
    : rows_(std::move(rows)),
      batch_size_(batch_size),
      seed_(seed),
      block_rows_(blocks.block_rows > 0 ? blocks.block_rows : rows_.table_rows()),
      steps_per_epoch_(divide_up(rows_.size(), batch_size)),
      windows_(blocks.window_rows > 0 ? divide_up(steps_per_epoch_, divide_up(blocks.window_rows, batch_size))
                                      : 1) {
  for (Index number = 0; number < divide_up(rows_.table_rows(), block_rows_); ++number) {
    rows_in_blocks_.push_back(rows_.count_in(block(number)));
  }
}

// The windows of an epoch are equally long, or a short last one would hold the rows of only a few blocks.
Sampler::Window Sampler::window_at(Index step) const {
  const Index epoch = step / steps_per_epoch_;
  const Range steps_of_epoch{epoch * steps_per_epoch_, steps_per_epoch_};
  Index number = step % steps_per_epoch_ / divide_up(steps_per_epoch_, windows_);
  while (steps_of_epoch.share(number, windows_).end() <= step) ++number;

  Window window{steps_of_epoch.share(number, windows_), {}, {}};
  const Range positions =
      Range{(window.steps.first - steps_of_epoch.first) * batch_size_, window.steps.count * batch_size_}
          .overlap({0, rows_.size()});
  window.rows = rows_at(positions, epoch);
  window.order = all_rows(positions.count);
  if (seed_)
    Shuffle{*seed_, Draw::shuffle, 0, epoch, static_cast<std::uint64_t>(positions.first)}.apply(window.order);
  return window;
}

// Positions count through the rows of the blocks in this epoch's order.
std::vector<Index> Sampler::rows_at(Range positions, Index epoch) const {
  std::vector<Index> blocks = all_rows(std::ssize(rows_in_blocks_));
  if (seed_) Shuffle{*seed_, Draw::shuffle, 1, epoch}.apply(blocks);
  std::vector<std::pair<Index, Index>> first_positions;  // Of the blocks that are needed.
  Index position = 0;
  for (const Index number : blocks) {
    if (positions.overlap({position, rows_in_blocks_[number]}).count > 0)
      first_positions.emplace_back(number, position);
    position += rows_in_blocks_[number];
  }
  std::ranges::sort(first_positions);
  std::vector<Index> rows;
  rows.reserve(positions.count);
  for (const auto& [number, first_position] : first_positions) {
    position = first_position;
    const Range in_file = block(number);
    for (Index row = in_file.first; row < in_file.end() && position < positions.end(); ++row) {
      if (rows_.contains(row) && position++ >= positions.first) rows.push_back(row);
    }
  }
  return rows;
}

Sampler::Window Sampler::part_of(const Window& window, Range steps) const {
  const Range positions =
      Range{(steps.first - window.steps.first) * batch_size_, steps.count * batch_size_}.overlap(
          {0, std::ssize(window.order)});
  std::vector<std::pair<Index, Index>> turns;
  turns.reserve(positions.count);
  for (Index turn = 0; turn < positions.count; ++turn) {
    turns.emplace_back(window.rows[window.order[positions.first + turn]], turn);
  }
  std::ranges::sort(turns);
  Window part{steps, {}, std::vector<Index>(positions.count)};
  for (const auto& [row, turn] : turns) {
    part.order[turn] = std::ssize(part.rows);
    part.rows.push_back(row);
  }
  return part;
}

}  // namespace codistill
