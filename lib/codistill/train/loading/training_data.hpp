#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/data/dataset.hpp"
#include "codistill/data/encoding.hpp"
#include "codistill/train/context.hpp"
#include "codistill/train/loading/data_memory.hpp"

namespace codistill {

class RowReader;

/// A data set whose every row has been checked. It has one of the two.
struct LoadedSet {
  Index rows = 0;
  std::optional<Dataset> in_memory;
  std::shared_ptr<RowReader> streamed;
};

/// The data sets of one rank, and what all ranks have agreed about them.
struct TrainingData {
  Task task = Task::automatic;
  Encoding encoding;
  Index inputs = 0;
  Index outputs = 0;
  Normalization normalization;
  std::vector<Index> rows_of_teams;
  std::string fingerprints;      ///< Of each training set's contents.
  std::string test_fingerprint;  ///< Empty without a test set.

  std::optional<LoadedSet> training;  ///< An evaluator has it only for its validation rows.
  std::optional<LoadedSet> test;
  DataMemory memory;
  Residence residence = Residence::device;
  RowSplit rows;  ///< Of this rank's team.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;

  /// What a checkpoint says about the data.
  hdf5::Attributes attributes() const;

  Index most_rows() const { return *std::max_element(rows_of_teams.begin(), rows_of_teams.end()); }
};

/// Every rank of the job calls it, and opens only what it needs. Bad data is a SharedError. `earlier` has the
/// attributes of the checkpoint that the run will resume from, if there is one.
TrainingData load_training_data(const Context& context, const hdf5::Attributes& earlier);

}  // namespace codistill
