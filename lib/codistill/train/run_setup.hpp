#pragma once

#include "codistill/data/loading/training_data.hpp"
#include "codistill/infer/evaluator.hpp"
#include "codistill/run/options/train_options.hpp"
#include "codistill/sites/founding.hpp"
#include "codistill/weights/model_files.hpp"
#include "codistill/weights/onnx_models.hpp"
#include "codistill/weights/run_bases.hpp"
#include "codistill/weights/saved_teachers.hpp"

namespace codistill {

/// What follows from the options and the data. It is the same on every rank, and allocates no tensor.
struct RunSetup {
  RunSetup(const TrainOptions& options, const Topology& topology, const TrainingData& training_data,
           const SavedTeachers& saved_teachers, const OnnxModels& onnx_models, const RunText& run_text,
           const RunBases& run_bases, Founding* other_sites);

  EvaluationSetup evaluation() const {
    return {*task, models, data, teams.front().sync != Sync::none && data.validates()};
  }

  bool is_student(int team) const { return std::ranges::count(teacher_only, team) == 0; }
  /// A teacher-only team needs them only if its partners use its logits.
  bool takes_unlabelled_rows(int team) const {
    return !teams[team].unlabelled_data.empty() &&
           (is_student(team) || teams[team].distill == Distill::logit);
  }
  /// The most rows that go through a team's model at once.
  BatchLimit batch_limit(int team) const;
  bool is_due(values::Cadence cadence, Index steps_done) const {
    return cadence.seconds == 0 && steps_done % period_of(cadence) == 0;
  }
  Index period_of(values::Cadence cadence) const {
    return cadence.steps > 0 ? cadence.steps : steps_per_epoch;
  }
  bool has_wsd() const;
  /// Whether a team's --schedule wsd decays from there on.
  bool starts_decay(Index steps_done) const;
  bool checkpoint_is_due(Index steps_done) const;
  /// Validation must choose among merged weights, so with --sync it waits for the next merge to take effect.
  bool evaluation_is_due(Index steps_done) const;
  /// The loss of guessing, or 0 if that is unknown.
  double chance_loss() const;
  /// Whether anything may be saved after so many steps, and before the last.
  bool saves_after(Index steps_done) const;

  const TrainingData& data;
  const SavedTeachers& teachers;
  const OnnxModels& imported;
  const RunText& text;
  const RunBases& bases;
  Founding* sites;  ///< Null unless the job is one.
  std::unique_ptr<Task> task;
  std::vector<TrainOptions> teams;      ///< Each team's own options.
  std::vector<TrainOptions> all_teams;  ///< With those at other sites.
  std::vector<ModelSpec> specs;         ///< Each team's.
  std::vector<Model> models;            ///< The same, built.
  std::vector<ModelSpec> site_specs;    ///< Each site's, where sites distil from each other.
  std::vector<Model> site_models;
  Index steps_per_epoch;
  Index total_steps;
  BatchPartition partition;
  std::vector<LossSpec> losses;       ///< Each team's.
  std::vector<LrSchedule> schedules;  ///< Each team's.
  std::vector<int> teacher_only;      ///< The teams that teach, but distil from nobody.
};

/// Throws where --reproducible cannot keep its promise.
void require_reproducibility(const TrainOptions& options, const Topology& topology);

/// Says what is about to run: ranks, teams, device, transport, matrix library, data, model and length.
/// All ranks call it.
void print_banner(const Job& job, const JobDevice& device, const Topology& topology,
                  const TrainOptions& options, const RunSetup& setup, const std::string& forms);

}  // namespace codistill
