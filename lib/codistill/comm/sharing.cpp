#include "codistill/comm/sharing.hpp"

#include <numeric>

namespace codistill::detail {
namespace {

/// An all-reduce of a table in which each rank has filled its own part.
std::vector<std::string> gather_sized(const Group& group, const std::string& own,
                                      std::vector<std::size_t> ends) {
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

}  // namespace

std::vector<std::string> gather_bytes(const Group& group, const std::string& own, bool same_size) {
  if (same_size) return gather_sized(group, own, std::vector(group.size(), own.size()));
  // A short value travels with its size, which saves an exchange over a long link.
  constexpr std::size_t kTableBytes = 4096, kSizeBytes = sizeof(std::size_t);
  const std::size_t room = kTableBytes / group.size();
  std::string first = pack(own.size()) + own.substr(0, room);
  first.resize(kSizeBytes + room);
  std::vector<std::string> all = gather_bytes(group, first, true);
  std::vector<std::size_t> sizes;
  for (std::string& bytes : all)
    bytes = bytes.substr(kSizeBytes, sizes.emplace_back(unpack<std::size_t>(bytes)));
  return *std::ranges::max_element(sizes) <= room ? all : gather_sized(group, own, sizes);
}

}  // namespace codistill::detail
