#pragma once

#include "codistill/data/classes.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/table.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill {

/// How a model's inputs and outputs relate to the columns and labels of data.
struct Encoding {
  Schema schema;  ///< Of the training set. Its label_width is 0 where an old checkpoint does not tell.
  ClassList classes;
  Normalize normalize = Normalize::automatic;

  Task task() const { return classes.empty() ? Task::regress : Task::classify; }

  /// `mode` is the --normalize of the checkpoint's config.
  static Encoding of_checkpoint(const hdf5::Attributes& attributes, const Normalization& stored,
                                Normalize mode, Index outputs);
  /// What a checkpoint keeps of it, beside the normalisation and the config.
  hdf5::Attributes attributes() const;

  /// For other rows than the training set's. Where the path has a test part, it stands for that.
  TableSource source_for(const std::string& path, bool with_labels) const;

 private:
  void read_attributes(const hdf5::Attributes& attributes);
};

}  // namespace codistill
