#include "codistill/check/speed.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "codistill/check/probe.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr double kFarBelow = 0.5;
// Up to this many nodes every pair is measured; beyond, each node meets this many others.
constexpr int kMostRounds = 32;

template <class Work>
double best_seconds(int tries, Work work) {
  double best = std::numeric_limits<double>::infinity();
  for (int i = 0; i < tries; ++i) {
    const Stopwatch stopwatch;
    work();
    Device::wait();
    best = std::min(best, stopwatch.seconds());
  }
  return best;
}

/// Of two middle values the higher, so that one slow rank of two stands out.
double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.empty() ? 0 : values[values.size() / 2];
}

std::vector<int> first_ranks_of_nodes(const Group& all) {
  std::set<std::string> seen;
  std::vector<int> firsts;
  for (int rank = 0; rank < all.size(); ++rank) {
    if (seen.insert(all.host(rank)).second) firsts.push_back(rank);
  }
  return firsts;
}

double matrix_rate(const Group& all, Index side, DType dtype, bool is_possible = true) {
  const TypedBuffer factor("factor", side * side, dtype), result("result", side * side, dtype);
  fill_uniform(factor, 1, 0, 0);
  all.barrier();  // The ranks of a node compute at the same time, as they do in training.
  if (!is_possible) return 0;
  const double seconds = best_seconds(40, [&] {
    gemm({side, side, side, {factor.data()}, {factor.data()}, result.data()});
  });
  return 2 * static_cast<double>(side * side * side) / seconds;
}

}  // namespace

std::vector<double> measure_matrix_rates(const Group& all) {
  return all_gather_value(all, matrix_rate(all, Device::gpu() ? 4096 : 384, DType::float32));
}

std::vector<double> measure_bf16_matrix_rates(const Group& all) {
  return all_gather_value(
      all, matrix_rate(all, 6144, DType::bfloat16, bfloat16_support() != BFloat16Support::none));
}

std::vector<AllReduceSpeed> measure_all_reduce(const Group& all) {
  std::vector<AllReduceSpeed> speeds;
  for (const Index bytes : {4, 1'000, 100'000, 1'000'000, 16'000'000}) {
    const DeviceBuffer<float> values("message", bytes / Index{sizeof(float)});
    const int tries = bytes < 1'000'000 ? 20 : 3;
    // A rank that comes late finds the others' data waiting, so each try counts as its slowest rank saw it.
    std::vector<double> times(tries);
    for (double& time : times) {
      all.barrier();
      time = best_seconds(1, [&] { all.all_reduce(values); });
    }
    all.all_reduce(times, Reduction::max);
    const double seconds = *std::ranges::min_element(times);
    const double carried = 2.0 * (all.size() - 1) / all.size() * static_cast<double>(bytes);
    speeds.push_back({bytes, seconds, carried / seconds});
  }
  return speeds;
}

std::vector<LinkSpeed> measure_links(const Group& all) {
  constexpr Index kBytes = 4'000'000;
  const std::vector<int> firsts = first_ranks_of_nodes(all);
  const int nodes = static_cast<int>(firsts.size());
  const int node = static_cast<int>(std::ranges::find(firsts, all.rank()) - firsts.begin());
  const DeviceBuffer<std::uint8_t> message("message", kBytes);
  std::vector<LinkSpeed> own;
  // In each round, the nodes whose numbers add up to the round's pair off.
  for (int round = 0; round < std::min(nodes, kMostRounds); ++round) {
    all.barrier();
    const int other = (round - node + nodes) % nodes;
    if (node == nodes || other == node) continue;
    const int peer = firsts[other];
    const double there_and_back = best_seconds(4, [&] {
      if (node < other) all.send(message, peer);
      all.receive(message, peer);
      if (node > other) all.send(message, peer);
    });
    if (node < other) own.push_back({all.rank(), peer, 2 * kBytes / there_and_back});
  }
  std::vector<LinkSpeed> links;
  for (const auto& of_rank : all_gather_value(all, own))
    links.insert(links.end(), of_rank.begin(), of_rank.end());
  return links;
}

std::vector<std::string> speed_warnings(const Speeds& speeds, const std::vector<std::string>& hosts) {
  std::vector<std::string> warnings;
  const double usual_flops = median(speeds.flops);
  for (std::size_t rank = 0; rank < speeds.flops.size(); ++rank) {
    if (speeds.flops[rank] >= kFarBelow * usual_flops) continue;
    warnings.push_back(fmt::format("rank {} (node {}) computes at {:.1f} GFLOP/s; the median is {:.1f}.",
                                   rank, hosts[rank], speeds.flops[rank] / 1e9, usual_flops / 1e9));
  }
  std::vector<double> rates(speeds.links.size());
  std::transform(speeds.links.begin(), speeds.links.end(), rates.begin(),
                 [](const LinkSpeed& link) { return link.bytes_per_second; });
  const double usual_rate = median(rates);
  for (const LinkSpeed& link : speeds.links) {
    if (link.bytes_per_second >= kFarBelow * usual_rate) continue;
    warnings.push_back(fmt::format("the link between nodes {} and {} carries {}/s; the median is {}/s.",
                                   hosts[link.first_rank], hosts[link.second_rank],
                                   format_bytes(link.bytes_per_second), format_bytes(usual_rate)));
  }
  return warnings;
}

}  // namespace codistill
