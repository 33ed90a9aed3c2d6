#pragma once

#include "codistill/core/pulse.hpp"
#include "codistill/data/classes.hpp"
#include "codistill/data/host_rows.hpp"
#include "codistill/data/row_selection.hpp"

namespace codistill {

struct Survey {
  /// A hash of the contents, which stays the same when the file moves or changes its format.
  std::uint64_t fingerprint = 0;
  std::vector<double> moments;
};

/// Reads and checks every row once. It keeps them if `keep` has memory, and adds up the moments of the
/// `measured` ones, if any.
Survey survey_table(const std::shared_ptr<Table>& table, const ClassList& classes, const HostRows& keep,
                    const RowSelection& measured, Pulse& pulse);

}  // namespace codistill
