#include "codistill/comm/detail/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill::detail {
namespace {

using Statuses = std::vector<RankStatus>;

template <class Condition>
std::vector<int> ranks_where(const Statuses& ranks, Condition condition) {
  std::vector<int> found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (condition(ranks[rank])) found.push_back(rank);
  }
  return found;
}

std::string name_with_hosts(const std::vector<int>& ranks, const DescribeRank& describe) {
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const int rank : ranks) names.push_back(fmt::format("rank {} ({})", rank, describe(rank)));
  return format_list(names, 8);
}

/// The waiting ranks outside `culprits`, by where they wait; the largest set first.
std::vector<std::vector<int>> waiting_sets(const Statuses& ranks, const std::vector<int>& culprits) {
  std::map<std::pair<std::string, Index>, std::vector<int>> by_position;
  for (const int rank : ranks_where(ranks, [](const auto& status) { return !status.operation.empty(); })) {
    if (!std::binary_search(culprits.begin(), culprits.end(), rank)) {
      by_position[{ranks[rank].operation, ranks[rank].step}].push_back(rank);
    }
  }
  std::vector<std::vector<int>> sets;
  sets.reserve(by_position.size());
  for (const auto& [position, members] : by_position) sets.push_back(members);
  std::ranges::sort(sets, [](const auto& a, const auto& b) {
    return a.size() != b.size() ? a.size() > b.size() : a.front() < b.front();
  });
  return sets;
}

std::string position_of(const RankStatus& status) {
  return fmt::format("in {}{}", status.operation,
                     status.step >= 0 ? fmt::format(", step {}", status.step) : "");
}

std::string who_waits(const Statuses& ranks, const std::vector<int>& culprits) {
  auto sets = waiting_sets(ranks, culprits);
  sets.resize(std::min<std::size_t>(sets.size(), 3));
  std::string text;
  for (const auto& members : sets) {
    text += fmt::format(" R{} {} {}.", format_ranks(members).substr(1),
                        members.size() == 1 ? "waits" : "wait", position_of(ranks[members.front()]));
  }
  const Index step = ranks[culprits.front()].step;
  const bool has_step = !sets.empty() && ranks[sets.front().front()].step >= 0;
  return has_step || step < 0 ? text : fmt::format("{} The last report was from step {}.", text, step);
}

}  // namespace

std::optional<std::string> find_fault(const Statuses& ranks, double timeout, const DescribeRank& describe) {
  const auto blame = [&](const std::vector<int>& culprits, const std::string& what) {
    return fmt::format("{} {} {} for {}.", name_with_hosts(culprits, describe),
                       culprits.size() == 1 ? "has" : "have", what, format_duration(timeout)) +
           who_waits(ranks, culprits);
  };
  // The ranks of a lost node fall silent together, but their last reports were not sent at the same instant.
  const auto fading = ranks_where(ranks, [&](const auto& status) { return status.unheard >= timeout / 2; });
  if (!ranks_where(ranks, [&](const auto& status) { return status.unheard >= timeout; }).empty()) {
    return blame(fading, "been silent");
  }
  if (!fading.empty()) return std::nullopt;

  const auto waiting = ranks_where(ranks, [](const auto& status) { return !status.operation.empty(); });
  const auto stuck = ranks_where(
      ranks, [&](const auto& status) { return status.operation.empty() && status.idle >= timeout; });
  if (!stuck.empty() && !waiting.empty()) return blame(stuck, "made no progress");

  const auto moving = ranks_where(ranks, [&](const auto& status) { return status.idle < timeout; });
  if (!moving.empty()) return std::nullopt;
  if (waiting.empty()) {
    return fmt::format(
        "no rank has made progress for {}, and none waits for another. A file system may hang.{}",
        format_duration(timeout), who_waits(ranks, stuck));
  }
  const std::vector<int> odd = waiting_sets(ranks, {}).back();
  if (odd.size() == ranks.size()) {
    return fmt::format("all ranks answer, but have waited {} for {}. A link between two of them may be down.",
                       position_of(ranks.front()), format_duration(timeout));
  }
  return blame(odd, "waited " + position_of(ranks[odd.front()]));
}

std::string descriptor_shortage(int rank) {
  if (!has_nearly_open(open_file_limit())) return "";
  return fmt::format(
      "rank {} (node {}) has run out of its {} file descriptors, and MPI needs one for each rank "
      "that it reaches over TCP. Raise `ulimit -n`.",
      rank, host_name(), open_file_limit());
}

}  // namespace codistill::detail
