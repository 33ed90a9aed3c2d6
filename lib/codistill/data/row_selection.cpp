#include "codistill/data/row_selection.hpp"

#include "codistill/data/shuffle.hpp"

namespace codistill {

RowSelection::RowSelection(std::vector<bool> chosen)
    : rows_(std::ssize(chosen)),
      size_(std::count(chosen.begin(), chosen.end(), true)),
      chosen_(std::make_shared<const std::vector<bool>>(std::move(chosen))) {}

RowSelection RowSelection::part(int part, int parts) const {
  std::vector<bool> chosen(rows_);
  for (Index row = part; row < rows_; row += parts) chosen[row] = contains(row);
  return RowSelection(std::move(chosen));
}

Index RowSelection::count_in(Range rows) const {
  return chosen_ ? std::count(chosen_->begin() + rows.first, chosen_->begin() + rows.end(), true)
                 : rows.count;
}

std::vector<Index> RowSelection::list() const {
  std::vector<Index> rows;
  rows.reserve(size_);
  for (Index row = 0; row < rows_; ++row) {
    if (contains(row)) rows.push_back(row);
  }
  return rows;
}

// The rows that a shuffle would put first. Undoing its swaps on marks finds them without a list of all.
RowSplit hold_out(Index rows, Index count, std::uint64_t seed, Pulse& pulse) {
  if (count == 0) return {RowSelection(rows), RowSelection()};
  std::vector<bool> held(rows);
  std::fill_n(held.begin(), count, true);
  const Shuffle shuffle{seed, Draw::validation};
  for (Index last = count + 1; last <= rows; ++last) {
    std::vector<bool>::swap(held[last - 1], held[shuffle.partner(last)]);
    if (last % (1 << 20) == 0) pulse.beat();
  }
  std::vector<bool> kept = held;
  kept.flip();
  return {RowSelection(std::move(kept)), RowSelection(std::move(held))};
}

}  // namespace codistill
