#pragma once

#include <memory>

#include "codistill/model/model.hpp"
#include "codistill/model/schedule.hpp"
#include "codistill/train/loading/training_data.hpp"
#include "codistill/train/step/batch_cut.hpp"

namespace codistill {

/// Scoring goes in blocks of this many rows wherever it runs, so that its results do not depend on who does
/// it.
constexpr Index kScoringRows = 512;

/// The sizes that follow from the options and the data. They are the same on every rank.
struct Plan {
  Plan(const Context& context, const TrainingData& data);

  Shape widths;
  Index steps_per_epoch;
  Index total_steps;
  BatchCut cut;
  Index pass_rows;  ///< The most rows that a rank has in one pass.
  Schedule schedule;

  bool is_due(Cadence cadence, Index steps_done) const {
    return cadence.seconds == 0 && steps_done % (cadence.steps > 0 ? cadence.steps : steps_per_epoch) == 0;
  }
};

/// Throws where --reproducible cannot keep its promise.
void require_reproducibility(const TrainOptions& options, const Topology& topology);

/// Throws unless the model and all that goes with it fit into the memory that this rank has left.
void require_memory(const Context& context, const Plan& plan);

/// The one place that chooses an architecture.
std::unique_ptr<Model> make_model(const TrainOptions& options, const Shape& widths, int team_size,
                                  Index training_rows);
std::unique_ptr<Model> make_model(const Context& context, const Plan& plan);

}  // namespace codistill
