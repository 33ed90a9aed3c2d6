#pragma once

#include <functional>

#include "codistill/comm/job_device.hpp"
#include "codistill/core/command_result.hpp"
#include "codistill/core/json.hpp"
#include "codistill/data/batch_reader.hpp"
#include "codistill/train/inference/predictor.hpp"
#include "codistill/train/inference/request.hpp"
#include "codistill/train/loading/node_table.hpp"

namespace codistill {

/// A saved model and a data set, open on every rank of a job. All of it is collective.
class Inference {
 public:
  Inference(Job& job, const InferenceRequest& request, bool with_labels);

  /// In each round, every rank answers the next stretch of rows, rank 0 the first; at the end some get none.
  /// `take` may wait for other ranks, and fails with them.
  void for_each_round(const std::function<void(const Answers&)>& take);

  const Group& world() const { return world_; }
  Pulse& pulse() const { return job_.pulse(); }
  const SavedModel& model() const { return model_; }
  const ClassList& classes() const { return encoding_.classes; }
  Index rows() const { return table_->rows; }
  Index outputs() const { return model_.widths.back(); }
  /// The local files that it reads.
  std::vector<std::string> inputs() const;
  /// What a command's JSON says about the model.
  Json model_fields() const;

 private:
  Index choose_stretch(std::optional<double> data_memory) const;
  Answers answer(Range rows);

  Job& job_;
  Group world_;
  Console console_;
  JobDevice device_;
  SavedModel model_;
  Normalization normalization_;
  Encoding encoding_;
  NodeTable node_table_;
  std::shared_ptr<Table> table_;
  Index stretch_;
  std::optional<BatchReader> reader_;
  std::optional<Predictor> predictor_;
};

/// Starts MPI, opens what the request names, and prints the first rank's answer.
ExitCode run_inference(const InferenceRequest& request, bool with_labels,
                       const std::function<CommandResult(Inference&)>& work);

}  // namespace codistill
