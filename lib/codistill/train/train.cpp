#include "codistill/train/train.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"

#include "codistill/core/text.hpp"
#include "codistill/storage/hdf5_handle.hpp"
#include "codistill/train/banner.hpp"
#include "codistill/train/options/resolve.hpp"
#include "codistill/train/trainer.hpp"

namespace codistill {
namespace {

/// Nodes can hold different config files under one name. Ranks that disagree on what is due would wait for
/// ever.
void require_same_options(const Group& world, const TrainOptions& options) {
  for (const OptionSpec& option : all_options()) {
    const bool is_path =
        option.codec.form == OptionCodec::Form::path || option.codec.form == OptionCodec::Form::paths;
    const auto values = option.codec.show(options);
    const std::string own = is_path ? counted(std::ssize(values), "path") : format_list(values);
    const std::string chiefs = from_root(world, own);
    together(world, [&] {
      if (own != chiefs) throw bad_input("--{} is {} here, but {} on rank 0.", option.name, own, chiefs);
    });
  }
}

/// Returns the chief's outcome on the chief, and its exit code everywhere.
Outcome play_role(const Context& context, const Plan& plan, const TrainingData& data,
                  Interruptions& interruptions, const Mirror& mirror) {
  std::optional<EvaluatorLink> evaluators;
  if (context.topology.evaluators() > 0) evaluators.emplace(context, data);
  Outcome outcome;
  std::optional<Error> failure;
  if (context.is_evaluator()) {
    evaluators->serve(plan);
  } else {
    try {
      context.job.begin_warm_up();
      Trainer trainer(context, plan, data, evaluators, interruptions, mirror);
      outcome = ending_the_job_on_lone_failures(context.job, [&] { return trainer.run(); });
    } catch (const SharedError& error) {
      failure = error;
    }
    if (evaluators) evaluators->dismiss();
  }
  const Group world = context.job.world().during("finish training");
  agree_on(world, failure, false);
  outcome.code = from_root(world, outcome.code);
  return outcome;
}

Outcome run_job(Job& job, const TrainOptions& options, Interruptions& interruptions) {
  const Group world = job.world().during("start up");
  require_same_options(world, options);
  const Topology topology = together(world, [&] {
    return Topology(job.size(), options.team_count(), static_cast<int>(options.evaluators));
  });
  job.set_roles([topology](int rank) { return topology.describe(rank); });
  job.meetings().watch([&interruptions] { return interruptions.pending(); });

  Interruptions::leave_signals_to_other_threads();
  const JobDevice device(job, options.transport);
  together(world, [&] {
    require_reproducibility(options, topology);
    require_precision(options.precision);
  });
  WorkerThread io(job.has_threads());
  Context context{job, device, options, topology, Console(job.rank() == 0), io};
  const Mirror mirror(context, interruptions);
  const TrainingData data = load_training_data(context, earlier_attributes(context));
  const Plan plan(context, data);
  together(world, [&] {
    context.options = with_task(options, data.task);
    if (options.evaluators > 0 && !data.test && options.validation_fraction == 0) {
      throw bad_input("--evaluators would have nothing to score. Add --test-data or --validation-fraction.");
    }
    require_memory(context, plan);
  });
  print_banner(context, plan, data);
  if (const auto limit = interruptions.time_limit()) {
    context.console.info("This launch saves and stops within {}.", format_duration(*limit));
  }
  return play_role(context, plan, data, interruptions, mirror);
}

}  // namespace

ExitCode train(const TrainRequest& request) {
  Interruptions interruptions;
  TrainOptions options;
  // MPI needs the timeout, and an error needs MPI to be printed once.
  const auto bad_options =
      failure_of([&] { options = resolve_options(request.settings, request.config_path); });
  interruptions.set_time_limit(options.time_limit);
  hdf5::initialize();
  return run_as_job(Seconds(options.timeout), [&](Job& job) {
    agree_on(job.world().during("start up"), bad_options);
    const Outcome outcome = run_job(job, options, interruptions);
    const std::string& result = request.json ? outcome.json : outcome.table;
    if (!result.empty()) Console(job.rank() == 0).result(result);
    return outcome.code;
  });
}

}  // namespace codistill
