#include "codistill/train/replica.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/data/loading/node_table.hpp"
#include "codistill/weights/initial_weights.hpp"

namespace codistill {
namespace {

/// Team t draws from seed + 12345·t. A site's number is its team's.
std::uint64_t seed_for_team(Index seed, int team) {
  return static_cast<std::uint64_t>(seed) + std::uint64_t{12345} * team;
}

/// Teams that exchange logits must see the same rows.
std::uint64_t data_seed_of(const RunSetup& setup, int team) {
  return seed_for_team(setup.teams[team].data_seed, setup.teams[team].distill == Distill::logit
                                                        ? 0
                                                        : team + setup.teams[team].site_number());
}

Augmentation augmentation_of(const RunSetup& setup, int team) {
  Augmentation augmentation = setup.data.augmentation;
  augmentation.seed = data_seed_of(setup, team);
  return augmentation;
}

DataLoader make_loader(Job& job, const TeamGroups& groups, const RunSetup& setup) {
  const TrainOptions& options = setup.teams[groups.index];
  const TrainingData& data = setup.data;
  const Sampler sampler(data.rows.training, options.batch_size,
                        options.no_shuffle ? std::nullopt : std::optional(data_seed_of(setup, groups.index)),
                        data.memory.order);
  std::optional<PrefetchOptions> prefetch;
  if (data.memory.streams_training() && !data.spec.tokens)
    prefetch = {neighbours_among(job, "stream", groups.team.members()), data.memory.slot_rows,
                job.has_threads()};
  return {data.training.value(), sampler, setup.partition.max_micro_batch_rows(), prefetch,
          augmentation_of(setup, groups.index)};
}

std::unique_ptr<UnlabelledRows> make_unlabelled_rows(const RunSetup& setup, int team,
                                                     const Sampler& labelled) {
  if (!setup.takes_unlabelled_rows(team)) return nullptr;
  return std::make_unique<UnlabelledRows>(
      setup.data.unlabelled.value(), labelled, setup.data.spec.schema.width,
      setup.partition.max_micro_batch_rows(), augmentation_of(setup, team));
}

/// A teacher-only team still reads the weights, since all ranks must agree on the fingerprint.
std::unique_ptr<Teachers> make_teachers(const RunSetup& setup, int team) {
  if (setup.teachers.saved().empty()) return nullptr;
  return std::make_unique<Teachers>(setup.teachers.setup(), setup.data.spec.schema.width,
                                    setup.is_student(team) ? setup.batch_limit(team) : BatchLimit());
}

std::unique_ptr<SiteRounds> make_rounds(const RunSetup& setup, const TeamGroups& groups,
                                        StepTransfers& transfers) {
  if (setup.sites == nullptr) return nullptr;
  const bool merges = setup.site_models.empty();
  return (merges ? make_merging_site
                 : make_distilling_site)({.site = setup.sites->site(),
                                          .teams = setup.all_teams,
                                          .team = groups.team,
                                          .transfers = transfers,
                                          .models = merges ? setup.models : setup.site_models,
                                          .limit = setup.batch_limit(0),
                                          .rows = setup.data.rows_of_teams.front(),
                                          .steps_per_epoch = setup.steps_per_epoch,
                                          .total_steps = setup.total_steps,
                                          .validates = setup.data.validates()});
}

}  // namespace

Replica::Replica(Job& job, const Topology& topology, const RunSetup& run_setup,
                 const std::optional<EvaluatorLink>& evaluators)
    : groups(
          job, topology,
          {.model_groups = false,
           .partners = run_setup.teams.front().distill == Distill::logit ? Traffic::bulk : Traffic::light}),
      setup(run_setup),
      loader(make_loader(job, groups, setup)),
      unlabelled(make_unlabelled_rows(setup, groups.index, loader.sampler())),
      teachers(make_teachers(setup, groups.index)),
      rounds(make_rounds(setup, groups, transfers)),
      peers_in_job(rounds ? nullptr
                          : make_peers(setup.teams[groups.index],
                                       {job, groups, setup.models, setup.batch_limit(groups.index), transfers,
                                        setup.teacher_only, setup.data.rows_of_teams})),
      peers(rounds ? rounds->peers() : *peers_in_job),
      step(setup.models[groups.index], groups.team, setup.partition, peers, transfers, step_options()),
      evaluation(evaluators ? evaluators->make_service()
                            : make_inline_evaluation(setup.evaluation(), groups)),
      best(setup.data.validates() ? setup.models[groups.index].layout().size() : 0, evaluators.has_value(),
           rounds && rounds->last_step()) {}

StepOptions Replica::step_options() const {
  const int team = groups.index;
  const TrainOptions& options = setup.teams[team];
  return {.loss = setup.losses[team],
          .optimizer = options,
          .schedule = setup.schedules[team],
          .seed = seed_for_team(options.seed, team + options.site_number()),
          .may_share_memory = options.transport == TransportChoice::automatic,
          .distils_from_peers = options.distill != Distill::none,
          .teachers = setup.is_student(team) ? teachers.get() : nullptr,
          .first_distill_step = options.distill_burn_in,
          .unlabelled = unlabelled.get(),
          .limit = setup.batch_limit(team),
          .task = setup.task.get(),
          .head_lr = options.head_lr};
}

std::string Replica::load_teachers() const {
  return teachers ? setup.teachers.load(groups.training.during("read --teacher"), *teachers) : "";
}

void Replica::read_initial_weights() const {
  const int team = groups.index;
  const std::string& url = setup.teams[team].init_from;
  const bool is_shared =
      std::ranges::count(setup.teams, url, &TrainOptions::init_from) == std::ssize(setup.teams);
  const bool has_one_model = setup.teams[team].sync != Sync::none;
  const int seed_team = has_one_model ? 0 : team + setup.teams[team].site_number();
  // Drawing a language model's weights takes longer than reading them.
  if (url.empty() || !reads_every_tensor(setup.specs[team]))
    step.weights().initialize(seed_for_team(setup.all_teams[seed_team].seed, seed_team));
  const WeightReaders readers{is_shared ? groups.training : groups.team, has_one_model ? 0 : team,
                              has_one_model ? 1
                              : is_shared   ? groups.partners.size()
                                            : team + 1};
  bool reads_any = false;
  for (std::size_t other = 0; other < setup.teams.size(); ++other)
    reads_any =
        reads_any || architecture_of(setup.specs[other]).is_imported || !setup.teams[other].init_from.empty();
  if (!reads_any) return;
  const auto read = [&](const std::string& from, const WeightReaders& ranks) {
    std::optional<Error> failure;
    try {
      const TrainingData& data = setup.data;
      if (!from.empty()) {
        const auto metadata =
            weights_metadata(setup.specs[team], data.spec, to_host(data.normalization.offset),
                             to_host(data.normalization.scale));
        codistill::read_initial_weights(from, ranks, setup.specs[team], metadata, step.weights(),
                                        setup.teams[team]);
      }
    } catch (const SharedError& error) {
      failure = error;
    }
    propagate_error(groups.training.during("read --init-from"), failure, false);
  };
  // An ONNX file has its own first weights, which --init-from may replace.
  read(architecture_of(setup.specs[team]).is_imported ? setup.teams[team].model : "", {groups.team, 0, 1});
  read(url, readers);
}

}  // namespace codistill
