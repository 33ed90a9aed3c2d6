#include "codistill/train/train.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/options/conflicts.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/hdf5_handle.hpp"
#include "codistill/train/memory_check.hpp"
#include "codistill/train/run_data.hpp"
#include "codistill/train/run_setup.hpp"
#include "codistill/train/trainer.hpp"

namespace codistill {
namespace {

/// A line for each option. Paths may differ from node to node.
std::string lines_of(TrainOptions options) {
  std::string lines;
  for (const Option& option : options_of(options)) {
    const auto values = option.value.show();
    const bool is_path =
        option.value.form_of(values.empty() ? "" : values.front()) == OptionValue::Form::path;
    lines +=
        printable(is_path ? counted(std::ssize(values), "path") : format_list(values, values.size())) + '\n';
  }
  return lines;
}

/// Nodes can hold different config files under one name. Ranks that disagree on what is due would wait for
/// ever.
void require_same_options(const Group& world, TrainOptions options, const std::optional<Error>& bad_options) {
  const std::vector<std::uint64_t> hashes = all_gather_results(world, [&] {
    if (bad_options) throw Error(*bad_options);
    return Hasher().add(bytes_of(lines_of(options))).value();
  });
  if (std::ranges::count(hashes, hashes.front()) == world.size()) return;
  const auto own = split(lines_of(options), '\n'),
             on_rank_0 = split(broadcast_value(world, lines_of(options)), '\n');
  run_collectively(world, [&] {
    for (std::size_t i = 0; const Option& option : options_of(options)) {
      if (own[i] != on_rank_0.at(i))
        throw bad_input("--{} is {} here, but {} on rank 0.", option.name, own[i], on_rank_0[i]);
      ++i;
    }
  });
}

/// Whatever would give a wrong result, in one error.
void require_no_objection(const Group& world, const TrainOptions& options, const RunSetup& setup) {
  on_first_rank(world, [&] {
    Warnings all = objections_to_options(options);
    for (const Warnings& more : {setup.data.warnings, setup.imported.warnings(), setup.teachers.warnings()})
      add_warnings(all, more);
    if (!options.teachers.empty() && options.distill_burn_in >= setup.total_steps)
      all.emplace_back("--teacher teaches nothing, since the run ends within --distill-burn-in.",
                       Objection::idle_options);
    require_accepted(all, options.accept);
  });
}

/// Also those of evaluation, peers and teachers. Returns the forms in which the team trains.
std::string verify_forms_of_team(const RunSetup& setup, int team) {
  const BatchLimit rows = setup.batch_limit(team);
  std::string forms = verify_forms(setup.models[team], Mode::training, rows);
  for (int other = 0; other < std::ssize(setup.models); ++other) {
    if (other == team || setup.teams[team].distill == Distill::weights)
      verify_forms(setup.models[other], Mode::inference, rows);
  }
  for (const Model& peer : setup.site_models) verify_forms(peer, Mode::inference, rows);
  for (const Model& teacher : setup.teachers.setup().models) verify_forms(teacher, Mode::inference, rows);
  return forms;
}

/// Returns this rank's forms, for the banner. An evaluator verifies its own when it first uses them.
std::string prepare_kernels(Job& job, const Topology& topology, const RunSetup& setup) {
  if (!Device::gpu()) return {};
  job.begin_warm_up();
  std::string forms = run_collectively(job.world().during("verify the GPU's kernels"), [&] {
    return job.rank() < topology.training_ranks() ? verify_forms_of_team(setup, topology.team_of(job.rank()))
                                                  : "";
  });
  job.end_warm_up();
  return forms;
}

/// Returns the outcome on rank 0, and its exit code on every rank.
Outcome train_or_evaluate(Job& job, const JobDevice& device, const Topology& topology,
                          const TrainOptions& options, const RunSetup& setup, Interruptions& interruptions,
                          const Mirror& mirror) {
  std::optional<EvaluatorLink> evaluators;
  if (topology.evaluators() > 0) evaluators.emplace(job, topology, setup.evaluation());
  std::optional<Replica> replica;
  std::function<void()> serve;
  std::optional<Error> failure;
  MemoryCheck memory(job, device);
  try {
    if (job.rank() < topology.training_ranks()) {
      job.begin_warm_up();
      replica.emplace(job, topology, setup, evaluators);
    } else {
      serve = evaluators->make_server();
    }
  } catch (const SharedError& error) {
    failure = error;
  }
  // Training ranks fail together, so only evaluators have to be told.
  if (failure || evaluators) propagate_error(job.world().during("start up"), failure, false);
  propagate_error(job.world().during("start up"),
                  memory.failure(setup, topology.team_of(job.rank()) % topology.teams()));
  const double spare_memory = memory.commit();

  Outcome outcome;
  if (replica) {
    try {
      Trainer trainer(job, topology, options, *replica, spare_memory, interruptions, mirror);
      outcome = ending_the_job_on_lone_failures(job, [&] { return trainer.run(); });
    } catch (const SharedError& error) {
      failure = error;
    }
    replica.reset();
    if (evaluators) evaluators->dismiss();
  } else {
    serve();
  }
  const Group world = job.world().during("finish training");
  propagate_error(world, failure, false);
  outcome.code = broadcast_value(world, outcome.code);
  return outcome;
}

Outcome run_job(Job& job, TrainOptions options, Interruptions& interruptions) {
  const Group world = job.world().during("start up");
  const Topology topology = failing_alike(
      [&] { return Topology(job.size(), options.team_count(), static_cast<int>(options.evaluators)); });
  job.set_roles([topology](int rank) { return topology.describe(rank); });
  job.sync_points().watch([&interruptions] { return interruptions.pending(); });

  Interruptions::leave_signals_to_other_threads();
  const JobDevice device(job, options.transport);
  failing_alike([&] { require_reproducibility(options, topology); });
  if (options.precision != Precision::fp32)
    run_collectively(world, [&] { require_precision(options.precision); });
  const ScopedMathMode math(
      {.allows_tf32 = options.precision == Precision::tf32, .is_reproducible = options.reproducible});
  const Mirror mirror(world, options, options.timeout, interruptions);

  const hdf5::Attributes earlier = job.rank() == 0 ? earlier_attributes(options) : hdf5::Attributes();
  const RunText text(job.world().during("read the tokenizer"), earlier, options);
  const OnnxModels imported(job.world().during("read --model"), options, earlier);
  InputNeeds needs = failing_alike([&] { return imported.input_needs(); });
  needs.tokens.text = text.format;
  const auto sites = options.is_site()
                         ? std::make_unique<Founding>(job.world().during("meet the other sites"), options,
                                                      interruptions, earlier)
                         : nullptr;
  const TrainingData data = load_run_data(job, device, topology, needs, earlier, options, sites.get());
  const SavedTeachers teachers(job.world().during("read --teacher"), options, data);
  const RunBases bases(job, options, earlier);
  const RunSetup setup = failing_alike(
      [&] { return RunSetup(options, topology, data, teachers, imported, text, bases, sites.get()); });
  require_no_objection(world, options, setup);
  options.distill_loss = options.distill_loss.value_or(setup.task->loss({}).distill_loss);
  if (options.evaluators > 0 && !data.test && !data.validates()) {
    throw SharedError(
        bad_input("--evaluators would have nothing to evaluate. Add --test-data, --validation-data or "
                  "--validation-fraction."));
  }
  print_banner(job, device, topology, options, setup, prepare_kernels(job, topology, setup));
  if (const auto limit = interruptions.time_limit()) {
    Console(job.rank() == 0).info("This launch saves and stops within {}.", format_duration(*limit));
  }
  return train_or_evaluate(job, device, topology, options, setup, interruptions, mirror);
}

}  // namespace

ExitCode train(const TrainRequest& request) {
  Interruptions interruptions;
  TrainOptions options;
  // MPI needs the timeout, and an error needs MPI to be printed once.
  const auto bad_options =
      failure_of([&] { options = resolve_options(request.settings, request.config_paths); });
  interruptions.set_time_limit(options.time_limit);
  hdf5::initialize();
  return run_as_job(Seconds(options.timeout), [&](Job& job) {
    require_same_options(job.world().during("start up"), options, bad_options);
    const Outcome outcome = run_job(job, options, interruptions);
    const std::string& result = request.json ? outcome.json : outcome.table;
    on_first_rank(job.world().during("print the result"), [&] {
      if (!result.empty()) Console(true).result(result);
    });
    return outcome.code;
  });
}

}  // namespace codistill
