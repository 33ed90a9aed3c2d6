#include "codistill/train/run_setup.hpp"

#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/infer/evaluation.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/run/options/team_options.hpp"

namespace codistill {
namespace {

double bytes_of_floats(Index rows, Index floats) {
  return static_cast<double>(rows) * static_cast<double>(floats) * sizeof(float);
}

double wire_share(const TrainOptions& o) { return o.exchange_dtype == ExchangeType::bf16 ? 0.5 : 1; }

/// How many buffers of the size of its team's weights a training rank holds.
double copies_of_own_weights(const TrainOptions& o, const BatchPartition& partition, int rank, int team_size,
                             bool validates) {
  const double share = 1.0 / team_size;
  const auto moments = static_cast<double>(o.moment_names().size());
  const auto gradients = static_cast<double>(partition.partials_of(rank).count);
  const double received =
      o.reproducible ? (static_cast<double>(partition.partials().size()) - gradients) * share : 0;
  const double in_flight = o.distill == Distill::weights && o.distill_overlap ? 1 : 0;
  const double best = validates ? 2 : 0;
  const double merge_state =
      o.sync == Sync::none ? 0 : 1 + (o.sync == Sync::diloco ? 1 : 0) + (o.sync_delay > 0 ? 1 : 0);
  const double merge_buffers = o.sync == Sync::none ? 0 : 2 + o.team_count() * wire_share(o);
  const double snapshot =
      (1 + moments + (o.distill == Distill::weights ? 1 : 0) + in_flight + best + merge_state) * share;
  return 1 + gradients + received + (moments + merge_state + merge_buffers) * share + in_flight + best +
         snapshot + (o.evaluators > 0 && rank == 0 ? 1 : 0);
}

/// Activations come from the graphs' memory plans, and all else has the size of a layout or of the outputs.
double bytes_needed(int rank, const Topology& topology, const TrainOptions& o, const RunSetup& setup) {
  double all_weights = 0;
  for (const Model& model : setup.models) all_weights += bytes_of_floats(1, model.layout().size());
  const Index sample = setup.data.spec.schema.width + setup.data.spec.schema.label_width;
  const Index sets = (setup.data.test ? 1 : 0) + (setup.data.validates() ? 1 : 0);
  const double evaluation = Predictor::bytes(*setup.task, setup.models) +
                            bytes_of_floats(inference_batch_size(setup.models), sets * sample);
  if (rank >= topology.training_ranks()) return all_weights + evaluation;

  const int team = topology.team_of(rank);
  const Model& model = setup.models[team];
  const double own_weights = bytes_of_floats(1, model.layout().size());
  const Index outputs = model.graph().output_size();
  const Index rows = setup.max_rows(team);
  double bytes =
      own_weights * copies_of_own_weights(setup.teams[team], setup.partition, rank % topology.team_size(),
                                          topology.team_size(), setup.data.validates()) +
      bytes_of_floats(rows, sample * (setup.takes_unlabelled_rows(team) ? 2 : 1) + outputs) +
      Network::bytes({&model, 1}, Mode::training, rows) +
      setup.teachers.setup().bytes(setup.is_student(team) ? rows : 0);
  const bool runs_peers = o.distill == Distill::weights && setup.is_student(team);
  if (runs_peers || o.distill == Distill::logit)
    bytes += bytes_of_floats(rows, (topology.teams() - 1) * outputs);
  if (o.distill == Distill::weights) bytes += (runs_peers ? all_weights : own_weights) * (1 + wire_share(o));
  if (runs_peers) bytes += Network::bytes(setup.models, Mode::inference, rows);
  if (o.evaluators > 0 || sets == 0) return bytes;
  return bytes + evaluation + (evaluation_sends_weights(setup.evaluation()) ? all_weights - own_weights : 0);
}

std::vector<ModelSpec> specs_of(const OnnxModels& imported, int teams, const Task& task) {
  std::vector<ModelSpec> specs;
  for (int team = 0; team < teams; ++team) {
    const ModelSpec& spec = specs.emplace_back(imported.spec_of(team, task.data, task.outputs()));
    if (spec.graph.empty() && !spec.positions.empty())
      throw bad_input("the labels have a class for each position, but --model {} gives one for each sample.",
                      spec.model);
  }
  return specs;
}

std::vector<Model> build_models(const std::vector<ModelSpec>& specs, const TrainOptions& options,
                                int team_size) {
  std::vector<Model> models;
  models.reserve(specs.size());
  for (const ModelSpec& spec : specs) {
    const Model& model =
        models.emplace_back(spec.build(), team_size, Arithmetic{options.precision, options.reproducible});
    if (model.layout().parameter_count() == 0)
      throw bad_input("{} has no weight to train{}.", spec.model,
                      spec.freeze.empty() ? "" : " beside those of --freeze");
  }
  return models;
}

/// Partners compare their outputs row by row, so all teams divide their batches alike.
BatchNeeds needs_of_all(const std::vector<Model>& models) {
  BatchNeeds all;
  for (const Model& model : models) all.add(model.graph().batch_needs());
  return all;
}

void require_batch_statistics(const TrainOptions& options, const RunSetup& setup) {
  const BatchNeeds needs = needs_of_all(setup.models);
  const auto with_norm = std::ranges::find_if(
      setup.models, [](const Model& model) { return model.graph().batch_needs().has_batch_statistics; });
  if (with_norm == setup.models.end()) return;
  const std::string& other_norm =
      architecture_of(setup.specs[with_norm - setup.models.begin()]).without_batch_norm;
  const std::string or_other_norm = other_norm.empty() ? "" : ", or pass " + other_norm;
  if (options.reproducible) {
    throw bad_input(
        "--reproducible computes each grain of a batch alone, but batch norm needs the statistics of the "
        "whole batch. Drop --reproducible{}.",
        or_other_norm);
  }
  const Index rows = std::min(options.batch_size, setup.data.max_rows()) / setup.partition.micro_batches(0);
  if (rows < needs.least_rows) {
    throw bad_input(
        "a batch norm of this model would see a single value of each channel, which has no variance. Use at "
        "least {} in a pass, with a larger --batch-size or a smaller --accumulate{}.",
        counted(needs.least_rows, "row"), or_other_norm);
  }
}

}  // namespace

RunSetup::RunSetup(const TrainOptions& options, const Topology& topology, const TrainingData& training_data,
                   const SavedTeachers& saved_teachers, const OnnxModels& onnx_models)
    : data(training_data),
      teachers(saved_teachers),
      imported(onnx_models),
      task(make_task(data.spec)),
      teams(options_of_teams(options)),
      specs(specs_of(imported, options.team_count(), *task)),
      models(build_models(specs, options, topology.team_size())),
      steps_per_epoch(divide_up(data.max_rows(), options.batch_size)),
      total_steps(options.total_steps(steps_per_epoch)),
      partition(options, topology.team_size(), std::min(options.batch_size, data.max_rows()),
                needs_of_all(models)) {
  for (const TrainOptions& team : teams) {
    if (team.distill_weight == 0) teacher_only.push_back(static_cast<int>(losses.size()));
    losses.push_back(task->loss(team));
    schedules.push_back({team.lr, team.schedule, team.warmup_steps, total_steps});
  }
  // A weight of 0 for the whole run is a way to watch the distillation loss without training on it.
  if (teacher_only.size() == teams.size()) teacher_only.clear();
  require_batch_statistics(options, *this);
}

bool RunSetup::evaluation_is_due(Index steps_done) const {
  const TrainOptions& o = teams.front();
  if (o.sync == Sync::none || !data.validates()) return is_due(o.eval_every, steps_done);
  const Index sent = steps_done - o.sync_delay, period = period_of(o.eval_every);
  return sent > 0 && sent % o.sync_every == 0 && sent / period > (sent - o.sync_every) / period;
}

void require_reproducibility(const TrainOptions& options, const Topology& topology) {
  if (!options.reproducible) return;
  if (topology.team_size() > options.grains) {
    throw bad_input(
        "--reproducible cuts each batch into {} that ranks take whole, so a team cannot have {} ranks. Use "
        "fewer ranks, or start a new run with --grains {} or more.",
        counted(options.grains, "grain"), topology.team_size(), topology.team_size());
  }
  if (options.precision != Precision::fp32) {
    throw bad_input(
        "--reproducible computes in float32, because only a vendor's library has other precisions, and it "
        "sums in an order of its own. Drop --precision.");
  }
}

void require_memory(const Job& job, const JobDevice& device, const Topology& topology,
                    const TrainOptions& options, const RunSetup& setup) {
  const double needed = bytes_needed(job.rank(), topology, options, setup);
  const int neighbours = job.ranks_on_this_host();
  const auto on_gpu = device.free_gpu_memory();
  const double available =
      on_gpu.value_or(std::min(available_node_memory() / neighbours, available_process_memory()));
  if (needed <= available) return;
  const std::string supply = on_gpu ? fmt::format("GPU {} of node {} has {} free for it",
                                                  Device::gpu()->number, host_name(), format_bytes(available))
                                    : fmt::format("node {} has {} for each of its {}", host_name(),
                                                  format_bytes(available), counted(neighbours, "rank"));
  const int team = topology.team_of(job.rank()) % topology.teams();
  throw bad_input(
      "a model of {:.3g} parameters ({}) needs about {} of memory on each rank, but {}. Use a smaller model "
      "or --batch-size, or fewer ranks on each node.",
      static_cast<double>(setup.models[team].layout().parameter_count()),
      architecture_of(setup.specs[team]).describe(setup.specs[team]), format_bytes(needed), supply);
}

}  // namespace codistill
