#include "codistill/train/team_health.hpp"

#include <algorithm>
#include <map>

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

}  // namespace codistill
