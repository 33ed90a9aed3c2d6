#pragma once

#include "codistill/data/table.hpp"

namespace codistill {

struct ArrayHeader {
  std::string place;
  Shape shape;
};

/// A table of zeros for a reader to fill. It first checks that the shapes make sense and fit into `memory`
/// bytes.
Table empty_table(const ArrayHeader& features, bool holds_bytes, const ArrayHeader& labels, double memory);

Table read_hdf5_table(const TableSource& source, Pulse& pulse);
Table read_idx_table(const TableSource& source, Pulse& pulse);
bool has_idx_files(const std::string& folder, Split split);

}  // namespace codistill
