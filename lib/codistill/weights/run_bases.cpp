#include "codistill/weights/run_bases.hpp"

#include "codistill/checkpoint/format.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/comm/shared_memory.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/loading/node_table.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/run/checkpoints/store.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/weights/adapters.hpp"

namespace codistill {
namespace {

ModelSpec spec_of(const TrainOptions& team) {
  return {team, {team.size("context")}, team.size("vocabulary")};
}

/// A resumed run's base may have moved to where --base or --model now lead.
BaseReference find_again(const BaseReference& known, const TrainOptions& team) {
  for (const std::string& url : {team.base, team.init_from}) {
    BaseReference found{"", known.hash};
    const auto failure = failure_of([&] {
      const SavedModel base = open_base({url}, team.out);
      if ((found.url = base.url_as_base()) != known.url) read_base(base, spec_of(team), known.hash);
    });
    if (!failure) return found;
  }
  return {open_base({known.url, team.base, team.init_from}, team.out).url_as_base(), known.hash};
}

bool is_final_checkpoint(const std::string& path) {
  return hdf5::File::open(path, ExitCode::bad_input).attributes()[kFinalAttribute] ==
         hdf5::Attribute(Index{1});
}

/// The base of a run that resumes, or of the adapters that it starts from, or else the model that it starts
/// from. The hash is empty where any will do.
BaseReference find_base(const TrainOptions& team, int number, const hdf5::Attributes& earlier) {
  if (const BaseReference known = base_in(hdf5::text_in(earlier, kBasesAttribute), number);
      !known.hash.empty())
    return find_again(known, team);
  if (team.init_from.empty()) return {open_base({team.base}, "the run").url_as_base()};
  const auto file = weights_file_named_by(team.init_from);
  const bool is_peft = file && file_name(*file) == hub::kAdapterWeightsName;
  const SavedModel start = open_model({.url = team.init_from,
                                       .last = team.last,
                                       .ensemble = !file,
                                       .prefers_merged = !team.unmerged,
                                       .base = is_peft ? team.base : "",
                                       .adapters = ModelChoice::keep},
                                      Console(false));
  const bool has_own = team.sync == Sync::none && !team.is_site() && number < std::ssize(start.weights);
  const StoredWeights& stored = start.weights[has_own ? number : 0];
  if (stored.lora) {
    const SavedModel base = open_base({team.base.empty() ? stored.base.url : team.base}, team.init_from);
    return {base.url_as_base(), stored.base.hash};
  }
  // A run replaces best.h5, and prunes all checkpoints but those with which it finished.
  if (!file && (start.weights.size() > 1 || !is_final_checkpoint(start.file.path()))) {
    throw bad_input(
        "--lora keeps only the path of its base, but {} {}. Export that model to a folder, and give that as "
        "--model.",
        start.file.url(), start.weights.size() > 1 ? "holds several teams" : "goes when its run continues");
  }
  return {start.url_as_base()};
}

/// A resumed run takes no weights from --model, so another model of the same sizes would pass unnoticed.
void require_same_folder(const TrainOptions& options, const hdf5::Attributes& earlier) {
  if (!earlier.contains("config")) return;
  const TrainOptions before = options_in(earlier, options.out);
  const std::string& was = before.base.empty() ? before.init_from : before.base;
  if (was == absolute_url(options.model_folder)) return;
  const auto hash_at = [&](const std::string& url) {
    std::string hash;
    failure_of([&] { hash = read_base(open_base({url}, options.out), spec_of(options), ""); });
    return hash;
  };
  const std::string expected =
      before.lora() ? base_in(hdf5::text_in(earlier, kBasesAttribute), options.site_number()).hash
                    : hash_at(was);
  if (const std::string now = expected.empty() ? "" : hash_at(options.model_folder);
      !now.empty() && now != expected) {
    throw bad_input(
        "--model {} has other weights than {}, with which the run in {} began. Restore it, or choose another "
        "--out.",
        without_secrets(options.model_folder), was, options.out);
  }
}

struct BaseMemory {
  /// Collective over the node.
  BaseMemory(const Graph& graph, const Group& world, const Group& node) {
    constexpr Index kCacheLine = 64;
    std::map<std::string, Index> offsets;
    Index bytes = 0;
    for (const Parameter& tensor : graph.parameters()) {
      if (tensor.role != Parameter::base) continue;
      offsets[tensor.name] = bytes;
      bytes += divide_up(element_count(tensor.shape) * size_of(tensor.dtype), kCacheLine) * kCacheLine;
    }
    if (!Device::gpu() && node.size() > 1) weights.memory = share_memory(node, bytes);
    is_shared = weights.memory != nullptr;
    run_collectively(world, [&] {
      const double needed = static_cast<double>(bytes) * (is_shared ? 1 : node.size());
      if (!Device::gpu() && needed > available_node_memory()) {
        throw bad_input(
            "the base model needs {} of memory, but node {} has {}. Use a smaller model, or --precision "
            "bf16.",
            format_bytes(needed), host_name(), format_bytes(available_node_memory()));
      }
      if (!is_shared) weights.memory = detail::allocate_bytes("the base model", bytes, Memory::device);
    });
    for (const Parameter& tensor : graph.parameters()) {
      if (tensor.role != Parameter::base) continue;
      weights.tensors[tensor.name] = {
          {static_cast<std::byte*>(weights.memory.get()) + offsets[tensor.name], tensor.dtype},
          element_count(tensor.shape)};
    }
  }

  BaseWeights weights;
  bool is_shared = false;
};

}  // namespace

RunBases::RunBases(Job& job, const TrainOptions& options, const hdf5::Attributes& earlier) {
  const std::vector<TrainOptions> teams = options_of_all_teams(options);
  weights_.resize(teams.size());
  if (!options.model_folder.empty() && token_format_of(options))
    on_first_rank(job.world().during("compare --model"), [&] { require_same_folder(options, earlier); });
  if (std::ranges::none_of(teams, [](const TrainOptions& team) { return team.lora().has_value(); })) return;
  references_.resize(teams.size());
  const Group world = job.world().during("read the base model");
  const Group node = neighbours_among(job, "base model", world.members()).during("read the base model");
  std::map<std::string, int> first_with;  // By the base and the model's sizes.
  for (int number = 0; number < std::ssize(teams); ++number) {
    const TrainOptions& team = teams[number];
    if (!team.lora()) continue;
    const ModelSpec spec = spec_of(team);
    const std::string found =
        broadcast_result(world, [&] { return format_bases({find_base(team, number, earlier)}); });
    const auto [first, is_new] = first_with.emplace(found + specs_to_json({spec.without_lora()}), number);
    if (!is_new) {
      weights_[number] = weights_[first->second];
      references_[number] = references_[first->second];
      continue;
    }
    BaseReference& reference = references_[number] = base_in(found, 0);
    const BaseMemory memory(failing_alike([&] { return spec.build({options.precision}); }), world, node);
    const std::vector<std::string> hashes = all_gather_results(
        world,
        [&] {
          if (memory.is_shared && node.rank() > 0) return std::string();
          return read_base(open_base({reference.url}, options.out), spec, reference.hash, &memory.weights);
        },
        false);
    reference.hash = hashes.front();
    if (std::ranges::any_of(hashes,
                            [&](const std::string& hash) { return !hash.empty() && hash != hashes.front(); }))
      throw SharedError(
          bad_input("{} has other weights on some nodes than on that of rank 0.", reference.url));
    weights_[number] = std::make_shared<BaseWeights>(memory.weights);
  }
}

std::string RunBases::attribute(bool with_paths) const {
  std::vector<BaseReference> shown = references_;
  for (BaseReference& reference : shown) reference.url = with_paths ? reference.url : "";
  return shown.empty() ? "" : format_bases(shown);
}

}  // namespace codistill
