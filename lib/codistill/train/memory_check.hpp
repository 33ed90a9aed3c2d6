#pragma once

#include "codistill/core/memory_budget.hpp"
#include "codistill/train/run_setup.hpp"

namespace codistill {

/// Holds what a rank allocates from now on against the memory that it has left. It is a MemoryBudget, with
/// the rules that follow from that.
class MemoryCheck {
 public:
  MemoryCheck(const Job& job, const JobDevice& device);

  /// Why the run of this team's model is refused, if it is.
  std::optional<Error> failure(const RunSetup& setup, int team) const;
  /// Makes the memory usable, and returns the bytes that the rank then has left on the host.
  double commit();

 private:
  struct Shortage {
    double needed;
    std::string supply;  ///< Says what there is instead.
  };

  std::optional<Shortage> shortage() const;

  int neighbours_;  ///< The ranks on this node.
  double node_share_;
  double address_space_;  ///< That was left at the start.
  MemoryBudget budget_;
};

}  // namespace codistill
