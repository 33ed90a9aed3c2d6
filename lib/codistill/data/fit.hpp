#pragma once

#include <functional>
#include <span>

#include "codistill/data/summary.hpp"

namespace codistill {

/// What the model asks of the data.
struct InputNeeds {
  bool has_channels = false;  ///< It needs the samples' layout, and is normalised by channel.
  TokenFormat tokens = {};
  std::string_view language_model = {};  ///< The --model to suggest where the data looks like tokens.

  // Only a model that comes from a file has these.
  Index index_limit = 0;  ///< As in DataSpec.
  /// The layout in which it takes samples of a shape.
  std::function<SampleLayout(const Shape&)> layout_for = {};
  /// What it gives for one sample, once their shape and layout are known.
  std::function<Shape(const DataSpec&)> output_shape = {};
  std::function<LabelAxes(const DataSpec&)> label_axes = {};
  std::vector<InputArray> inputs = {};
  /// Where there are several: how it takes each of the table's arrays.
  std::function<std::vector<RowPart>(const Schema&)> parts_for = {};
  /// Whether one team's model, and whether every team's, divides bytes by 255 itself.
  bool one_scales_bytes = false, all_scale_bytes = false;

  // Only with --loss FILE.onnx.
  OwnLoss own_loss = {};
  bool own_loss_takes_classes = false;
  Shape own_loss_outputs = {};  ///< What it takes for one sample. A free axis is 0.
  std::function<bool(const DataSpec&)> own_loss_masks = {};

  bool may_move_labels = true;
  std::optional<Index> ignore_index = kUsualIgnoreIndex;
  /// Whether the data decides in place of --normalize, and of --normalize-targets.
  bool chooses_normalization = false, chooses_target_scaling = false;
  RecordedNormalization recorded = {};  ///< For --normalize loaded.
  TargetScaling recorded_targets = {};  ///< Scaled targets keep this scaling, if it fits them.
};

/// What all teams have agreed about their training sets.
struct DataFit : Remarks {
  DataSpec spec;
  Schema unshaped;  ///< The spec's, before a layout has given the samples their shape.
  FeatureRange range;
  std::vector<RowPart> parts;  ///< The model's inputs, where it has several or the sample has channels.
  Augmentation augmentation;   ///< Without a seed.
  bool need_classes = false;   ///< As in LabelAxes.
  bool has_ignored_labels = false;
  double target_mean_square = 0;  ///< Of a regression, in the units that it trains in.
  double constant_loss = 0;       ///< That of the best constant prediction on the training rows.

  /// Refuses another set that the normalisation would scale differently from the first.
  void require_same_scale(const TableInfo& table, const std::string& name,
                          const std::string& first_name) const;
};

/// The first half of fit(), which needs no labels: the encoding, the layout and the axis of the classes.
DataFit fit_inputs(const TableInfo& outline, std::span<const DataSummary> sets, const DataOptions& options,
                   const InputNeeds& needs);

/// From the first set's outline and every set's summary. It reads and sends nothing, so all who call it
/// agree.
DataFit fit(const TableInfo& outline, std::span<const DataSummary> sets, const DataOptions& options,
            const InputNeeds& needs);

// Parts of fit(), once the task is known.

/// The classes, the labels of a multi-label task, or the scaling of a regression's targets.
void fit_labels(std::span<const DataSummary> sets, const DataOptions& options, const InputNeeds& needs,
                DataFit& data);
/// What --augment moves. Throws if the labels have a shape, but cannot move along.
void fit_augmentation(const DataOptions& options, const InputNeeds& needs, DataFit& data);

/// The last part of fitting, from every set's moments.
Normalization fit_normalization(const DataFit& data, std::span<const DataSummary> sets,
                                const InputNeeds& needs);

}  // namespace codistill
