#pragma once

#include <functional>

#include "codistill/core/command_result.hpp"
#include "codistill/data/loading/data_loader.hpp"
#include "codistill/data/loading/node_table.hpp"
#include "codistill/infer/commands.hpp"
#include "codistill/infer/predictor.hpp"
#include "codistill/tasks/statistics.hpp"

namespace codistill {

/// A saved model and a data set, open on every rank of a job. All of it is collective.
class Inference {
 public:
  Inference(Job& job, const InferenceRequest& request, bool with_labels);

  /// In each round, every rank predicts the next rows, rank 0 the first; at the end some get none.
  /// `take` may wait for other ranks, and fails with them.
  void for_each_round(const std::function<void(Predictions&)>& take);

  const Group& world() const { return world_; }
  const SavedModel& model() const { return model_; }
  const Task& task() const { return *task_; }
  Index rows() const { return table_->rows; }
  const std::vector<std::string>& kept_columns() const { return table_->kept_columns; }
  /// [rows, kept columns]
  std::vector<std::string> kept(Range some) const {
    return some.count > 0 ? table_->read_kept(some) : std::vector<std::string>();
  }
  /// Null unless the rows are documents.
  const DocumentTable* documents() const { return set_.text.documents.get(); }
  /// Of running text; else 0.
  Index tokens() const { return table_->tokens; }
  /// `predict` writes one for each row of the data, or each token of a text.
  Index output_rows() const { return tokens() > 0 ? tokens() : rows(); }
  /// The local files that it reads.
  std::vector<std::string> inputs() const;
  /// What a command's JSON says about the model.
  Json model_fields() const;

 private:
  Index choose_round_rows(std::optional<double> data_memory) const;
  Predictions predict(Index step);

  Job& job_;
  Group world_;
  Console console_;
  JobDevice device_;
  SavedModel model_;
  ScopedMathMode math_mode_;
  NodeTable node_table_;
  std::shared_ptr<Table> table_;
  std::vector<Model> models_;
  std::unique_ptr<Task> task_;
  Index round_rows_;  ///< Of one rank.
  LoadedSet set_;
  std::optional<DataLoader> loader_;
  std::optional<Predictor> predictor_;
  std::vector<Weights> weights_;
  DeviceBuffer<std::int32_t> choices_;
  DeviceBuffer<double> loss_;
};

/// Starts MPI, opens what the request names, and prints rank 0's result.
ExitCode run_inference(const InferenceRequest& request, bool with_labels,
                       const std::function<CommandResult(Inference&)>& work);

// Each is collective, and fills a new file at `path` with the predictions for all rows, in their order.

/// All ranks format their rows, and the first writes them.
void write_csv_predictions(Inference& inference, const std::string& path);

/// All ranks write their rows.
void write_hdf5_predictions(Inference& inference, const std::string& path);

}  // namespace codistill
