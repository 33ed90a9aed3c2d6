#include "codistill/comm/sharing.hpp"

#include <numeric>

namespace codistill::detail {

std::vector<std::string> gather_bytes(const Group& group, const std::string& own, bool same_size) {
  std::vector<std::uint64_t> ends(group.size(), same_size ? own.size() : 0);
  ends[group.rank()] = own.size();
  if (!same_size) group.all_reduce(ends);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());

  std::vector<std::uint8_t> table(ends.back());
  std::copy(own.begin(), own.end(), table.data() + ends[group.rank()] - own.size());
  group.all_reduce(table, Reduction::bit_xor);

  std::vector<std::string> all;
  all.reserve(ends.size());
  for (std::size_t rank = 0; rank < ends.size(); ++rank) {
    all.emplace_back(table.data() + (rank == 0 ? 0 : ends[rank - 1]), table.data() + ends[rank]);
  }
  return all;
}

}  // namespace codistill::detail
