#pragma once

#include <string>
#include <vector>

#include "codistill/comm/group.hpp"

// Each figure is the best of several tries: a slow part is slow every time, and a busy moment is not.
namespace codistill {

struct AllReduceSpeed {
  Index bytes;
  double seconds;
  /// What each rank's link carries in a ring: 2 (n - 1) / n times the message.
  double bus_bytes_per_second;
};

struct LinkSpeed {
  int first_rank;
  int second_rank;
  double bytes_per_second;
};

struct Speeds {
  std::vector<double> flops;  ///< FLOP/s of each rank's gemm.
  std::vector<AllReduceSpeed> all_reduce;
  std::vector<LinkSpeed> links;
  std::vector<double> bf16_flops = {};  ///< As `flops`, on GPUs that have bfloat16.
};

// All ranks call these, and get the same figures.
std::vector<double> measure_matrix_rates(const Group& all);
std::vector<double> measure_bf16_matrix_rates(const Group& all);
std::vector<AllReduceSpeed> measure_all_reduce(const Group& all);
/// Between the first ranks of the nodes.
std::vector<LinkSpeed> measure_links(const Group& all);

/// Names the ranks and links that reach less than half the median.
std::vector<std::string> speed_warnings(const Speeds& speeds, const std::vector<std::string>& hosts);

}  // namespace codistill
