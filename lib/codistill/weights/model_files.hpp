#pragma once

#include "codistill/comm/group.hpp"
#include "codistill/weights/saved_model.hpp"

// Which config and tokenizer files go with a language model, as StoredWeights::model_files has them.
namespace codistill {

/// Those of a folder, a run or a file of weights. Empty for one that has none, or cannot be read.
std::string model_files_of(const std::string& url, const std::string& base = "");

/// For `pack` and `tokenize`, which need no weights. It has no limit to its context or its vocabulary.
TokenFormat token_format_for(const std::string& model, const std::string& tokenizer);

struct RunText {
  /// Collective. Takes the files of the checkpoint whose attributes rank 0 has as `earlier`, or else those of
  /// --tokenizer, --init-from or a new student's teacher. A new model gets its tokenizer's --vocabulary.
  RunText(const Group& world, const hdf5::Attributes& earlier, TrainOptions& options);

  std::string model_files;
  std::shared_ptr<const TextFormat> format;  ///< As in TokenFormat.
};

}  // namespace codistill
