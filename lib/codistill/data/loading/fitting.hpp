#pragma once

#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/training_data.hpp"

namespace codistill {

/// Learns from the training rows of all teams what all then apply. Each function is collective over the job.
class Fitting {
 public:
  /// `rows` are those of this rank's training set that are not held out. One rank `represents` each set.
  Fitting(Group world, const NodeTable& training, const RowSelection& rows, bool represents,
          const DataOptions& options)
      : world_(std::move(world)),
        training_(training),
        rows_(rows),
        represents_(represents),
        options_(options) {}

  /// `first` is team 0's table. A model that `keeps_shape` gets no further features.
  void fit_features(const TableInfo& first, bool keeps_shape, TrainingData& data) const;
  /// The scaling of targets and the weights of classes. `task_is_asked_for` silences warnings about it.
  void fit_labels(bool task_is_asked_for, TrainingData& data) const;
  /// What the readers of the distinct training sets return.
  std::vector<std::string> from_each_set(const std::function<std::string(Table&)>& work) const;

 private:
  void weigh_classes(const std::vector<double>& counts, DataSpec& spec) const;

  Group world_;
  const NodeTable& training_;
  const RowSelection& rows_;
  bool represents_;
  const DataOptions& options_;
};

/// Of some rows that are evaluated. Collective over the job.
Baseline baseline_of(const NodeTable& table, const RowSelection& rows, const DataSpec& spec);

}  // namespace codistill
