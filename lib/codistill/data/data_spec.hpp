#pragma once

#include "codistill/data/classes.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/preprocessing.hpp"
#include "codistill/data/table.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill {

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

  FeatureEncoding features = {};  ///< `schema` is that of the encoded features.
  TargetScaling targets = {};
  std::vector<float> class_weights = {};  ///< In the training loss. Empty if all are 1.

  /// What another file must hold to suit the model.
  Schema schema_of_files() const { return features.decoded(schema); }
  /// Those at which a sample has a class. Empty if it has one class, or none.
  Shape positions() const { return class_axis == ClassAxis::none ? Shape() : schema.label_shape(); }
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
