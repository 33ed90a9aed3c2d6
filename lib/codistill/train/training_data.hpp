#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/data/dataset.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/sampler.hpp"
#include "codistill/storage/hdf5_dataset.hpp"
#include "codistill/train/context.hpp"

namespace codistill {

/// The data sets of one rank, and what all ranks have agreed about them.
struct TrainingData {
  Task task;
  std::vector<double> classes;
  Index inputs;
  Index outputs;
  Normalization normalization;
  std::vector<Index> rows_of_teams;
  std::string fingerprints;      ///< Of each training set's contents.
  std::string test_fingerprint;  ///< Empty without a test set.

  std::optional<Dataset> training;  ///< An evaluator has it only for its validation rows.
  std::optional<Dataset> test;
  Residence residence = Residence::device;
  RowSplit rows;  ///< Of this rank's team.

  /// What a checkpoint says about the data.
  hdf5::Attributes attributes() const;

  Index most_rows() const { return *std::max_element(rows_of_teams.begin(), rows_of_teams.end()); }
};

/// Every rank of the job calls it, and opens only what it needs. Bad data is a SharedError. `earlier` has the
/// attributes of the checkpoint that the run will resume from, if there is one.
TrainingData load_training_data(const Context& context, const hdf5::Attributes& earlier);

}  // namespace codistill
