#include "codistill/train/team_health.hpp"

#include <algorithm>
#include <map>

#include "codistill/comm/sharing.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr double kWindowSeconds = 0.5;
constexpr double kMuchSlower = 2;
constexpr int kWindowsInARow = 4;

}  // namespace

std::vector<int> odd_replicas(const std::vector<std::uint64_t>& hashes) {
  std::map<std::uint64_t, std::size_t> holders;
  for (const std::uint64_t hash : hashes) ++holders[hash];
  std::vector<int> odd;
  for (int rank = 0; rank < std::ssize(hashes); ++rank) {
    if (2 * holders[hashes[rank]] <= hashes.size()) odd.push_back(rank);
  }
  return odd;
}

std::optional<StragglerWatch::Straggler> StragglerWatch::add(const std::vector<double>& seconds) {
  window_.resize(seconds.size());
  slow_windows_.resize(seconds.size());
  named_.resize(seconds.size());
  for (std::size_t rank = 0; rank < seconds.size(); ++rank) window_[rank] += seconds[rank];
  std::vector<double> sorted = window_;
  std::sort(sorted.begin(), sorted.end());
  if (sorted.back() < kWindowSeconds) return std::nullopt;

  const double typical = sorted[(sorted.size() - 1) / 2];
  std::optional<Straggler> found;
  for (int rank = 0; rank < std::ssize(window_); ++rank) {
    slow_windows_[rank] = window_[rank] > kMuchSlower * typical ? slow_windows_[rank] + 1 : 0;
    if (slow_windows_[rank] < kWindowsInARow || named_[rank] || found) continue;
    named_[rank] = true;
    found = {rank, window_[rank] / typical};
  }
  window_.clear();
  return found;
}

void TeamHealth::watch_pace(const std::vector<RankWork>& ranks) {
  const Group& team = groups_.team;
  const auto [least, most] = std::minmax_element(
      ranks.begin(), ranks.end(), [](const auto& a, const auto& b) { return a.rows < b.rows; });
  // With few rows or grains for each rank, some get far more than others and are slower by right.
  if (team.rank() != 0 || most->rows > 1.5 * least->rows) return;
  std::vector<double> seconds(ranks.size());
  std::transform(ranks.begin(), ranks.end(), seconds.begin(),
                 [](const auto& work) { return work.compute_seconds(); });
  if (const auto slow = stragglers_.add(seconds)) {
    Console(true).warn(
        "rank {} (node {}) keeps computing {:.1f} times as long as the others of team {}, which wait for "
        "it. Look for other work on that node, or run `codistill check`.",
        team.members()[slow->rank], team.host(slow->rank), slow->slowdown, groups_.index);
  }
}

std::optional<Error> TeamHealth::compare_replicas(ConstFloats weights, Index step) {
  const Group team = groups_.team.during("compare replicas");
  if (team.size() == 1) return std::nullopt;
  const Stopwatch comparing;
  checksum(weights, checksum_);  // On the device, so that a GPU need not wait for a copy of the weights.
  std::vector<std::string> odd;
  for (const int rank : odd_replicas(from_all(team, to_host(checksum_).front()))) {
    odd.push_back(fmt::format("rank {} (node {})", team.members()[rank], team.host(rank)));
  }
  comparing_seconds_ += comparing.seconds();
  if (odd.empty()) return std::nullopt;
  return Error(
      ExitCode::numerical,
      "the weights of {} differ from {} in team {} at step {}, and were not saved. Suspect the memory or "
      "the network there: run `codistill check`.",
      format_list(odd), std::ssize(odd) == team.size() ? "each other" : "the others", groups_.index, step);
}

}  // namespace codistill
