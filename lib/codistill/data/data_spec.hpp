#pragma once

#include "codistill/data/label_form.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/preprocessing.hpp"
#include "codistill/data/table.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill {

/// The graph of --loss FILE.onnx.
struct OwnLoss {
  explicit operator bool() const { return !graph.empty(); }

  std::string graph = {};
  /// "softmax" or "sigmoid", if the model's file ends in that. We take it off, but the loss expects it.
  std::string activation = {};
  bool masks_labels = false;  ///< It leaves out those that do not count.
  /// Only where a regression has more outputs than targets, such as quantiles, or a mean and a variance.
  Shape output_shape = {};
};

/// How a model's inputs and outputs relate to the columns and labels of data. A checkpoint stores it.
struct DataSpec {
  TaskKind task = TaskKind::automatic;
  Schema schema;  ///< Of the training set. Its label_width is 0 where an old checkpoint does not tell.
  ClassList classes;
  Normalize normalize = Normalize::automatic;
  SampleLayout layout = {};  ///< It has no axes unless the model or --augment needs them.
  TokenFormat tokens = {};   ///< Only for a language model. Its schema is just a width of one context.

  ClassAxis class_axis = ClassAxis::none;  ///< Unless it is `none`, each of a sample's labels is a class.
  Index index_limit = 0;  ///< Unless it is 0, the features must be whole numbers from 0 to below this.

  /// Where one-hot masks, or the labels of a multi-label task, have a value for each class.
  ClassAxis label_axis = ClassAxis::none;
  bool has_one_logit = false;  ///< The model gives that of the second of two classes. The first has 0.
  bool has_tags = false;
  bool moves_labels = false;  ///< --augment does. Earlier releases left flat labels in place.
  std::optional<Index> ignore_index = kUsualIgnoreIndex;
  TaskLoss regression_loss = TaskLoss::mse;
  OwnLoss own_loss = {};

  FeatureEncoding features = {};  ///< `schema` is that of the encoded features.
  TargetScaling targets = {};
  std::vector<float> class_weights = {};  ///< In the training loss. Empty if all are 1.

  /// What another file must hold to suit the model.
  Schema schema_of_files() const { return features.decoded(schema); }
  /// Those at which a sample has a class. Empty if it has one class, or none.
  Shape positions() const;
  /// Until the task is known, the axes are those that the labels would have as classes.
  void take_task(TaskKind kind);
  LabelForm label_form() const;
  /// Of a regression's targets, or of a multi-label task's.
  Shape target_shape() const { return has_tags ? Shape{classes.size()} : schema.label_shape(); }
  /// What the model gives for those targets.
  Shape output_shape() const {
    return own_loss.output_shape.empty() ? target_shape() : own_loss.output_shape;
  }
  /// The class that --ignore-index names, for which an imported model may have an output. Otherwise -1.
  Index ignored_class() const;
  /// What an own loss gets in place of a label that does not count.
  float ignored_value() const;
  /// Whether a sample has a class for each position, as in segmentation.
  bool has_class_per_position() const { return class_axis != ClassAxis::none; }
  /// Earlier releases took texts byte by byte, so their models may know a class or a category only so.
  bool has_uncomposed_names() const;

  /// What a checkpoint keeps of it, beside the normalisation and the config.
  hdf5::Attributes attributes() const;
  /// All that those attributes hold. Without any, the task is `automatic`.
  static DataSpec from_attributes(const hdf5::Attributes& attributes);
};

}  // namespace codistill
