#include "codistill/train/run_setup.hpp"

#include "codistill/core/text.hpp"
#include "codistill/data/formats/tokens/documents.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/teams/update_codec.hpp"

namespace codistill {
namespace {

std::vector<ModelSpec> specs_of(const OnnxModels& imported, int first, int teams, const Task& task) {
  std::vector<ModelSpec> specs;
  for (int team = first; team < first + teams; ++team) {
    const ModelSpec& spec = specs.emplace_back(imported.spec_of(team, task.data, task.outputs()));
    if (!architecture_of(spec).is_imported && !spec.positions.empty())
      throw bad_input("the labels have a class for each position, but --model {} gives one for each sample.",
                      spec.model);
  }
  return specs;
}

std::vector<Model> build_models(const std::vector<ModelSpec>& specs, const TrainOptions& options,
                                const RunSetup& setup, int first_team, int team_size) {
  BucketOptions buckets{.slice_unit = options.reproducible ? kNormChunk : 1};
  // No block of a quantised update may straddle two ranks.
  if (is_quantized(options.exchange_dtype)) buckets.alignment = UpdateCodec::kBlock;
  std::vector<Model> models;
  models.reserve(specs.size());
  for (const ModelSpec& spec : specs) {
    Model& model = models.emplace_back(
        spec.build({options.precision, options.recompute, setup.data.spec.tokens.document_length}), team_size,
        buckets);
    model.set_base(setup.bases.of_team(first_team++));
    if (model.layout().parameter_count() == 0)
      throw bad_input("{} has no weight to train{}.", spec.model,
                      spec.freeze.empty() ? "" : " beside those of --freeze");
  }
  return models;
}

void require_trained_head(const Model& model) {
  const std::vector<std::string> head = model.graph().last_layer();
  const auto is_of_head = [&](const Parameter& parameter) {
    return parameter.is_trained() && std::ranges::count(head, parameter.name) > 0;
  };
  if (std::ranges::none_of(model.graph().parameters(), is_of_head))
    throw bad_input("--head-lr is the rate of the last layer, but {} is frozen. Drop it.", format_list(head));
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
                   const SavedTeachers& saved_teachers, const OnnxModels& onnx_models,
                   const RunText& run_text, const RunBases& run_bases, Founding* other_sites)
    : data(training_data),
      teachers(saved_teachers),
      imported(onnx_models),
      text(run_text),
      bases(run_bases),
      sites(other_sites),
      task(make_task(data.spec)),
      teams(options_of_teams(options)),
      all_teams(options_of_all_teams(options)),
      specs(specs_of(imported, options.site_number(), options.team_count(), *task)),
      models(build_models(specs, options, *this, options.site_number(), topology.team_size())),
      site_specs(specs_of(
          imported, 0, sites != nullptr && options.sync == Sync::none ? options.all_team_count() : 0, *task)),
      site_models(build_models(site_specs, options, *this, 0, 1)),
      steps_per_epoch(sites != nullptr ? sites->longest().steps()
                                       : divide_up(data.max_rows(), options.batch_size)),
      total_steps(options.total_steps(steps_per_epoch)),
      partition(
          options, topology.team_size(),
          std::min(options.batch_size, std::max(data.max_rows(), sites != nullptr ? sites->most_rows() : 0)),
          needs_of_all(models)) {
  for (const TrainOptions& team : teams) {
    if (team.distill_weight == 0) teacher_only.push_back(static_cast<int>(losses.size()));
    if (team.head_lr) require_trained_head(models[losses.size()]);
    losses.push_back(task->loss(team));
    schedules.push_back({team.lr, team.schedule, team.warmup_steps, total_steps});
  }
  if (!data.spec.own_loss.output_shape.empty() &&
      (options.distill != Distill::none || !options.teachers.empty()))
    throw bad_input(
        "distillation needs one output for each target, but --loss takes more. Teams can use --sync.");
  // A weight of 0 for the whole run is a way to watch the distillation loss without training on it.
  if (teacher_only.size() == teams.size()) teacher_only.clear();
  require_batch_statistics(options, *this);
}

BatchLimit RunSetup::batch_limit(int team) const {
  const Index rows = partition.max_micro_batch_rows();
  if (const DocumentTable* documents = data.training->text.documents.get())
    return {divide_up(documents->most_inputs(rows), data.spec.tokens.document_length), rows};
  return rows * (takes_unlabelled_rows(team) ? 2 : 1);
}

double RunSetup::chance_loss() const {
  return data.spec.own_loss ? 0 : task->chance_loss(data.target_mean_square);
}

bool RunSetup::saves_after(Index steps_done) const {
  const values::Cadence cadence = teams.front().checkpoint_every;
  if (cadence.seconds > 0 || data.validates() || sites != nullptr || has_wsd()) return true;
  return steps_done - steps_done % period_of(cadence) + period_of(cadence) < total_steps;
}

bool RunSetup::has_wsd() const { return std::ranges::count(schedules, Decay::wsd, &LrSchedule::decay) > 0; }

bool RunSetup::starts_decay(Index steps_done) const {
  return has_wsd() && steps_done == steps_before_decay(total_steps);
}

bool RunSetup::checkpoint_is_due(Index steps_done) const {
  return is_due(teams.front().checkpoint_every, steps_done) || starts_decay(steps_done);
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

}  // namespace codistill
