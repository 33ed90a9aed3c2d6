#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codistill/data/row_list.hpp"

namespace codistill {

/// Both in file order.
struct RowSplit {
  std::vector<Index> training;
  std::vector<Index> validation;
};

/// Holds out `count` rows, chosen by the seed alone.
RowSplit hold_out(Index rows, Index count, std::uint64_t seed);

/// 0, 1, ..., rows - 1.
std::vector<Index> all_rows(Index rows);

/// Which rows a team trains on at each step. That is a function of the step, so there is no position to save.
class Sampler {
 public:
  /// Without a seed, the rows come in the order given.
  Sampler(std::vector<Index> rows, Index batch_size, std::optional<std::uint64_t> seed);

  /// The last batch of a pass over the rows may be short. Valid until a step of another pass is asked for.
  Rows rows_for(Index step);

 private:
  std::vector<Index> rows_;
  Index batch_size_;
  std::optional<std::uint64_t> seed_;
  Index pass_ = -1;
  RowList order_;
};

}  // namespace codistill
