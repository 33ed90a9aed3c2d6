#include "codistill/train/team_health.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "codistill/comm/sharing.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

void TeamHealth::watch_for_stragglers(const std::vector<RankWork>& ranks) {
  constexpr double kWindowSeconds = 0.5;
  constexpr double kMuchSlower = 2;
  constexpr int kWindowsInARow = 4;
  const Group& team = groups_.team;
  const auto [least, most] = std::ranges::minmax_element(ranks, {}, &RankWork::rows);
  // With few rows or grains for each rank, some get far more than others and are expected to be slower.
  if (team.rank() != 0 || most->rows > 1.5 * least->rows) return;
  std::vector<double> sorted(ranks.size());
  for (int rank = 0; rank < team.size(); ++rank)
    sorted[rank] = paces_[rank].seconds += ranks[rank].compute_seconds();
  std::ranges::sort(sorted);
  if (sorted.back() < kWindowSeconds) return;
  const double median = sorted[(sorted.size() - 1) / 2];
  for (int rank = 0; rank < team.size(); ++rank) {
    Pace& pace = paces_[rank];
    const double slowdown = std::exchange(pace.seconds, 0) / median;
    pace.slow_windows = slowdown > kMuchSlower ? pace.slow_windows + 1 : 0;
    if (pace.slow_windows < kWindowsInARow || std::exchange(pace.was_named, true)) continue;
    Console(true).warn(
        "rank {} (node {}) keeps computing {:.1f} times as long as the others of team {}, which wait for "
        "it. Look for other work on that node, or run `codistill check`.",
        team.members()[rank], team.host(rank), slowdown, groups_.index);
  }
}

std::optional<Error> TeamHealth::compare_replicas(const Weights& weights, Index step) {
  const Group team = groups_.team.during("compare replicas");
  if (team.size() == 1) return std::nullopt;
  const Stopwatch comparing;
  // On the device, so that a GPU need not wait for a copy of the weights.
  Index filled = 0;
  for (const TypedSpan buffer : std::initializer_list<TypedSpan>{weights.master(), weights.working_copy(),
                                                                 weights.frozen()[0], weights.frozen()[1]}) {
    if (!buffer.empty()) checksum(buffer, checksum_.subspan({filled++, 1}));
  }
  const std::vector<std::uint64_t> own = to_host(checksum_.first(filled));
  const std::vector<std::uint64_t> sums = all_gather_value(team, std::reduce(own.begin(), own.end()));

  std::vector<std::string> odd;  // Those outside the majority, or all where there is none.
  for (int rank = 0; rank < team.size(); ++rank) {
    if (2 * std::ranges::count(sums, sums[rank]) > team.size()) continue;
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
