#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill::detail {

/// What the watchdog knows of one rank.
struct RankStatus {
  double unheard = 0;     ///< Seconds since its last report.
  double idle = 0;        ///< Seconds since its last progress.
  std::string operation;  ///< Where it waits for others, in quotes; empty if it does not.
  Index step = -1;
};

/// "node gpu-017, team 1".
using DescribeRank = std::function<std::string(int)>;

/// Why the job cannot go on, if so. It blames the ranks at fault, not those that wait for them.
std::optional<std::string> find_fault(const std::vector<RankStatus>& ranks, double timeout,
                                      const DescribeRank& describe);

/// If this process, the given rank, has run out of file descriptors: a sentence that says so. Otherwise
/// empty.
std::string descriptor_shortage(int rank);

}  // namespace codistill::detail
