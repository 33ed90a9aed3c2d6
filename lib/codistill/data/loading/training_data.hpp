#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/job_device.hpp"
#include "codistill/comm/topology.hpp"
#include "codistill/data/fit.hpp"
#include "codistill/data/loading/baseline.hpp"
#include "codistill/data/loading/data_loader.hpp"
#include "codistill/data/loading/data_memory.hpp"

namespace codistill {

/// The data sets of one rank, and what all ranks have agreed about them.
struct TrainingData : DataFit {
  Normalization normalization;
  std::vector<Index> rows_of_teams;
  std::string fingerprints;            ///< Of each training set's contents.
  std::string test_fingerprint;        ///< Empty without a test set.
  std::string validation_fingerprint;  ///< Empty unless that is a set of its own.
  std::string unlabelled_fingerprint;  ///< Empty without --unlabelled-data.
  bool has_set_for_each_team = false;

  std::optional<LoadedSet> training;  ///< An evaluator has it only for its validation rows.
  std::optional<LoadedSet> test;
  std::optional<LoadedSet> validation;  ///< Unless its rows are held out of the training set.
  Baseline test_baseline, validation_baseline;
  std::optional<LoadedSet> unlabelled;  ///< Only on training ranks.
  DataMemory memory;
  DataDevice device = DataDevice::device;
  RowSplit rows;  ///< Of this rank's team. The validation rows may be all of `validation`.

  /// What a checkpoint says about the data.
  hdf5::Attributes attributes() const;

  bool validates() const { return !rows.validation.empty(); }
  /// The mean tokens in a training row of a language model, and otherwise 0.
  Index tokens_per_row() const;
  Index max_rows() const { return *std::ranges::max_element(rows_of_teams); }
};

/// Once the sets are open, it may change the options that hold out rows. It is told the most rows that a team
/// has, and the fewest of a set, and whether every set has a validation split.
using ChooseValidation = std::function<void(Index most_rows, Index fewest_rows, bool has_split)>;

/// For a job that is one of several sites.
struct OtherSites {
  int number, count;
  /// Collective. Takes this site's summary for a part, and gives those of the sites that decide the spec.
  std::function<std::vector<DataSummary>(const std::string& part, const DataSummary& own)> share;
};

/// Every rank of the job calls it, and opens only what it needs. Bad data is a SharedError. On rank 0,
/// `earlier` has the attributes of the checkpoint that the run will resume from, if there is one.
TrainingData load_training_data(Job& job, const JobDevice& device, const Topology& topology,
                                const DataOptions& options, InputNeeds needs, const hdf5::Attributes& earlier,
                                const ChooseValidation& choose_validation,
                                const std::optional<OtherSites>& sites = {});

/// Adds the set of --unlabelled-data, which must suit the training set. Every rank of the job calls it.
void load_unlabelled_data(Job& job, const Topology& topology, const DataOptions& options, TrainingData& data);

}  // namespace codistill
