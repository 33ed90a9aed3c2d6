#pragma once

#include "codistill/nn/schedule.hpp"

namespace codistill {

/// Where a schedule's buffers lie in one arena. A buffer lives from the first step that touches it to the
/// last, and buffers whose lifetimes do not overlap share memory. Offsets and sizes are bytes for each
/// sample, so one plan serves every batch size.
struct MemoryPlan {
  explicit MemoryPlan(const Schedule& schedule);

  std::vector<Index> offsets;  ///< By buffer. Only those that the arena owns have one.
  Index bytes = 0;
};

}  // namespace codistill
