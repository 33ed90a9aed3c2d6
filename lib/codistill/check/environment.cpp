#include "codistill/check/environment.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "codistill/comm/gpu_placement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/hdf5_handle.hpp"

namespace codistill {
namespace {

using Ranks = std::vector<RankEnvironment>;

/// As `nvidia-smi -L` begins it. A GPU's number would depend on which ones the rank can see.
std::string own_gpu() { return Device::gpu() ? "GPU-" + Device::gpu()->uuid.substr(0, 8) : ""; }

std::string own_versions() {
  return fmt::format("codistill {}; {}; {}; {}; {}", version(), Device::description(), Job::mpi_version(),
                     hdf5::library_version(), matrix_library());
}

template <class Key>
std::map<std::string, std::vector<int>> ranks_by(const Ranks& ranks, Key key) {
  std::map<std::string, std::vector<int>> parties;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) parties[key(ranks[rank])].push_back(rank);
  return parties;
}

void warn_of_shared_cores(const Ranks& ranks, const std::vector<int>& on_node,
                          std::vector<std::string>& warnings) {
  std::set<std::vector<int>> bindings;
  for (const int rank : on_node) bindings.insert(ranks[rank].cores);
  for (const std::vector<int>& cores : bindings) {
    std::vector<int> confined;
    Index threads = 0;
    for (const int rank : on_node) {
      const std::vector<int>& own = ranks[rank].cores;
      if (own.empty() || !std::includes(cores.begin(), cores.end(), own.begin(), own.end())) continue;
      confined.push_back(rank);
      threads += ranks[rank].threads;
    }
    if (confined.size() < 2 || threads <= std::ssize(cores)) continue;
    warnings.push_back(fmt::format(
        "{} share {} ({}) on node {}, and will slow each other down. Start fewer ranks there, or change "
        "their binding.",
        format_ranks(confined), counted(std::ssize(cores), "core"), format_cores(cores),
        ranks[on_node.front()].host));
  }
}

void warn_of_gpus(const Ranks& ranks, std::vector<std::string>& warnings) {
  std::vector<std::string> gpus;
  for (const RankEnvironment& rank : ranks)
    gpus.push_back(rank.gpu.empty() ? "" : rank.host + " " + rank.gpu);
  for (const std::vector<int>& party : shared_gpus(gpus)) {
    warnings.push_back(fmt::format("{} share GPU {} on node {}. Start one rank for each GPU.",
                                   format_ranks(party), ranks[party.front()].gpu, ranks[party.front()].host));
  }
  std::vector<Index> cores;
  for (const RankEnvironment& rank : ranks) cores.push_back(rank.gpu.empty() ? 0 : std::ssize(rank.cores));
  if (const auto warning = gpu_binding_warning(cores)) warnings.push_back(*warning);
}

}  // namespace

Ranks gather_environments(const Group& all) {
  const std::string executable = read_file("/proc/self/exe").value_or("");
  const auto devices = all_gather_value(all, Device::kind());
  const auto gpus = all_gather_value(all, own_gpu());
  const auto cores = all_gather_value(all, allowed_cores());
  const auto threads = all_gather_value(all, Device::threads());
  const auto versions = all_gather_value(all, own_versions());
  const auto hashes = all_gather_value(all, Hasher().add(bytes_of(executable)).value());
  Ranks ranks(all.size());
  for (int i = 0; i < all.size(); ++i) {
    ranks[i] = {all.host(i), devices[i], gpus[i], cores[i], threads[i], versions[i], format_hash(hashes[i])};
  }
  return ranks;
}

std::vector<std::string> environment_warnings(const Ranks& ranks) {
  std::vector<std::string> warnings;
  warn_of_gpus(ranks, warnings);
  for (const auto& [host, on_node] : ranks_by(ranks, [](const auto& rank) { return rank.host; })) {
    warn_of_shared_cores(ranks, on_node, warnings);
  }
  const auto builds = ranks_by(ranks, [](const auto& rank) {
    return fmt::format("{}; executable {}", rank.versions, rank.executable_hash);
  });
  if (builds.size() > 1) {
    std::string& warning = warnings.emplace_back("the builds differ between ranks.");
    for (const auto& [build, party] : builds) {
      warning += fmt::format("\n  {}: {}", format_ranks(party), build);
    }
  }
  return warnings;
}

std::string format_cores(const std::vector<int>& cores) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < cores.size(); first = ++last) {
    while (last + 1 < cores.size() && cores[last + 1] == cores[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? "," : "", cores[first]);
    if (last > first) text += fmt::format("-{}", cores[last]);
  }
  return text;
}

}  // namespace codistill
