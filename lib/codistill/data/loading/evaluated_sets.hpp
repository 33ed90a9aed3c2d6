#pragma once

#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/training_data.hpp"

namespace codistill {

/// A rank's training set, once all ranks have agreed on how it is read.
struct OpenTrainingSet {
  const DataOptions& options;
  const NodeTable& table;
  TableSource source;
  const std::vector<DataSummary>& outlines;  ///< Of this job's distinct training sets.
  int team;
  std::string first_name;  ///< What messages call the set that has decided the schema.
};

/// A rank's test and validation sets, open, encoded and found to suit the training set. Either may be empty.
class EvaluatedSets {
 public:
  /// Collective. `data` gets the validation rows, and what there is to say about the sets.
  EvaluatedSets(Job& job, const Group& world, const OpenTrainingSet& training,
                bool resumes_with_validation_set, TrainingData& data);

  NodeTable& test() { return *test_; }
  NodeTable& validation() { return *validation_; }

 private:
  std::optional<NodeTable> test_, validation_;
};

}  // namespace codistill
