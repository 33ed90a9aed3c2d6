#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/job_device.hpp"
#include "codistill/comm/topology.hpp"
#include "codistill/data/data_spec.hpp"
#include "codistill/data/loading/data_loader.hpp"
#include "codistill/data/loading/data_memory.hpp"

namespace codistill {

/// What a constant prediction achieves on some rows.
struct Baseline {
  std::optional<double> majority_share;
  /// Of a regression: R² is 1 less the mean over the rows of their squared errors times these. NaN if no
  /// target varies.
  std::vector<float> error_factors;
};

/// The data sets of one rank, and what all ranks have agreed about them.
struct TrainingData {
  DataSpec spec;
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
  double target_mean_square = 0;        ///< Of a regression, in the units that it trains in.
  Baseline test_baseline, validation_baseline;
  std::optional<LoadedSet> unlabelled;  ///< Only on training ranks.
  DataMemory memory;
  DataDevice device = DataDevice::device;
  RowSplit rows;  ///< Of this rank's team. The validation rows may be all of `validation`.
  std::vector<std::string> notes;
  std::vector<std::string> warnings;

  /// What a checkpoint says about the data.
  hdf5::Attributes attributes() const;

  bool validates() const { return !rows.validation.empty(); }
  Index max_rows() const { return *std::ranges::max_element(rows_of_teams); }
};

/// What the model asks of the data.
struct InputNeeds {
  bool has_channels = false;  ///< It needs the samples' layout, and is normalised by channel.
  TokenFormat tokens = {};
  std::string_view language_model = {};  ///< The --model to suggest where the data looks like tokens.
  bool has_flat_targets = false;

  // Only a model that comes from a file has these.
  Index index_limit = 0;  ///< As in DataSpec.
  /// The layout in which it takes samples of a shape.
  std::function<SampleLayout(const Shape&)> layout_for = {};
  /// What it gives for one sample, once their shape and layout are known.
  std::function<Shape(const DataSpec&)> output_shape = {};
  /// Where that has the classes, if the labels are one for each position.
  std::function<ClassAxis(const DataSpec&)> class_axis = {};
  /// Whether one team's model, and whether every team's, divides bytes by 255 itself.
  bool one_scales_bytes = false, all_scale_bytes = false;
};

/// Every rank of the job calls it, and opens only what it needs. Bad data is a SharedError. On rank 0,
/// `earlier` has the attributes of the checkpoint that the run will resume from, if there is one.
TrainingData load_training_data(Job& job, const JobDevice& device, const Topology& topology,
                                const DataOptions& options, InputNeeds needs,
                                const hdf5::Attributes& earlier);

/// Adds the set of --unlabelled-data, which must suit the training set. Every rank of the job calls it.
void load_unlabelled_data(Job& job, const Topology& topology, const DataOptions& options, TrainingData& data);

}  // namespace codistill
