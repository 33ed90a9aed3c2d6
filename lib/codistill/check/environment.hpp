#pragma once

#include <string>
#include <vector>

#include "codistill/comm/job.hpp"

namespace codistill {

/// Where one rank runs, and with what.
struct RankEnvironment {
  std::string host;
  std::string device;  ///< "cpu" or "gpu": what the build is for.
  std::string gpu;     ///< The one that it uses; empty if it has none.
  std::vector<int> cores;
  int threads = 1;
  std::string versions;
  std::string executable_hash;
};

/// Every rank's, on every rank.
std::vector<RankEnvironment> gather_environments(const Group& all);

std::vector<std::string> environment_warnings(const std::vector<RankEnvironment>& ranks);

/// "0-3,8".
std::string format_cores(const std::vector<int>& cores);

}  // namespace codistill
