#include "codistill/data/loading/open_sets.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

struct Fingerprints {
  std::uint64_t training, test, validation;
};

std::array<Index, 3> longest_documents_of(std::span<const RankSets> ranks) {
  std::array<Index, 3> longest{};
  for (const RankSets& rank : ranks) {
    for (std::size_t i = 0; i < longest.size(); ++i)
      longest.at(i) = std::max(longest.at(i), rank.longest_documents.at(i));
  }
  return longest;
}

void require_memory(const Job& job, const Topology& topology, const DataOptions& options,
                    std::span<const RankSets> ranks, const DataMemory& memory) {
  const RankSets& own = ranks[job.rank()];
  std::map<std::string, double> sets;
  std::map<int, double> slots;
  for (int rank = 0; rank < topology.training_ranks(); ++rank) {
    if (job.host(rank) != job.host(job.rank())) continue;
    const int team = topology.team_of(rank);
    sets[options.data_of(team)] = memory.bytes_kept({.training = ranks[rank].training});
    slots[team] = 2 * static_cast<double>(memory.slot_rows * ranks[rank].training.row_bytes());
  }
  double needed = memory.bytes_kept({.test = own.test, .validation = own.validation});
  for (const auto& [path, bytes] : sets) needed += bytes;
  for (const auto& [team, bytes] : slots) needed += bytes;
  if (needed <= own.free_memory) return;
  throw bad_input(
      "the data needs {} of memory, but node {} has {} free. To stream it, pass a --data-memory below that.",
      format_bytes(needed), host_name(), format_bytes(own.free_memory));
}

/// A path may lead to different files on different nodes.
void require_same_contents(const Job& job, const Topology& topology, const DataOptions& options,
                           std::span<const Fingerprints> ranks) {
  for (int rank = 1; rank < job.size(); ++rank) {
    const int team =
        rank < topology.training_ranks() && options.has_data_for_each_team() ? topology.team_of(rank) : 0;
    const int leader = topology.leader_of(team);
    const Fingerprints& own = ranks[rank];
    if (rank == leader && options.test_data.empty() && own.test != ranks[0].test) {
      throw bad_input(
          "{} and {} do not bring the same test set, but teams are compared on one. Pass --test-data.",
          options.data_of(0), options.data_of(team));
    }
    const bool training_differs = own.training != 0 && own.training != ranks[leader].training;
    if (training_differs || own.test != ranks[0].test) {
      const int other = training_differs ? leader : 0;
      throw bad_input(
          "{} has different contents on rank {} (node {}) and on rank {} (node {}).",
          training_differs || options.test_data.empty() ? options.data_of(team) : options.test_data, other,
          job.host(other), rank, job.host(rank));
    }
    if (own.validation == ranks[0].validation) continue;
    throw bad_input(
        "rank 0 and rank {} (node {}) have different validation rows, but all must have the same. Name one "
        "set with --validation-data.",
        rank, job.host(rank));
  }
}

}  // namespace

std::vector<double> read_sets(Job& job, const JobDevice& device, const Topology& topology,
                              const DataOptions& options, const OpenSets& sets, RankSets own,
                              const std::optional<BlockOrder>& order, const RowSelection& measured,
                              TrainingData& data) {
  const Group world = job.world().during("load the data");
  const DataSpec& spec = data.spec;
  own.training = sets.training.format(spec), own.test = sets.test.format(spec),
  own.validation = sets.validation.format(spec);
  for (std::size_t i = 0; const NodeTable* set : {&sets.training, &sets.test, &sets.validation}) {
    own.longest_documents.at(i++) = set->info().longest_document;
    own.has_running_text = own.has_running_text || set->info().tokens > 0;
  }
  const std::vector<RankSets> ranks = all_gather_value(world, own);
  const std::array<Index, 3> longest = longest_documents_of(ranks);
  if (const Index most = std::ranges::max(longest); most > 0)
    data.spec.tokens.fit_to_documents(
        std::ranges::any_of(ranks, &RankSets::has_running_text) ? spec.tokens.context : most);
  const DataMemory& memory = data.memory = {options, topology.teams(), ranks, order, spec.features.width};
  if (const auto gpu = device.free_gpu_memory(); gpu && !spec.tokens && memory.bytes_kept(own) > *gpu / 2)
    data.device = DataDevice::host;
  run_collectively(world, [&] { require_memory(job, topology, options, ranks, memory); });

  Hasher names;  // The same values may stand for other categories.
  for (const std::string& name : spec.schema.columns) names.add(bytes_of(name + '\0'));
  const auto fingerprint_of = [&](const ScanResult& set) {
    return set.fingerprint ^ (set.fingerprint == 0 || spec.features.categories.empty() ? 0 : names.value());
  };
  // Documents always stay in their files.
  ScanResult training =
      sets.training.scan(spec, memory.streams_training() || longest[0] > 0, measured, sets.share_min_rows);
  const std::vector<Fingerprints> all = all_gather_value(
      world,
      Fingerprints{fingerprint_of(training),
                   fingerprint_of(sets.test.scan(spec, memory.streams_test || longest[1] > 0)),
                   fingerprint_of(sets.validation.scan(spec, memory.streams_validation || longest[2] > 0))});
  failing_alike([&] { require_same_contents(job, topology, options, all); });

  for (int team = 0; team < topology.teams(); ++team) {
    data.rows_of_teams.push_back(ranks[topology.leader_of(team)].training_rows);
    if (team == 0 || options.has_data_for_each_team())
      data.fingerprints += (team > 0 ? " " : "") + format_hash(all[topology.leader_of(team)].training);
  }
  if (sets.test) data.test_fingerprint = format_hash(all[0].test);
  if (sets.validation) data.validation_fingerprint = format_hash(all[0].validation);
  if (memory.streams_training() && sets.training.info().is_compressed)
    data.notes.emplace_back(
        "The data lies in compressed or narrow chunks, which stream slowly. `codistill pack` makes a faster "
        "file.");
  return std::move(training.moments);
}

}  // namespace codistill
