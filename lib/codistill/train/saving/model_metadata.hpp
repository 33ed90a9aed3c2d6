#pragma once

#include <vector>

#include "codistill/report/safetensors.hpp"
#include "codistill/storage/hdf5_dataset.hpp"
#include "codistill/train/options/options.hpp"

namespace codistill {

/// What a model's weights take for granted, as an exported file states it: the activation, the normalisation,
/// and the classes and columns from a checkpoint's `attributes`. Equal texts mean the same.
safetensors::Metadata meaning_of_weights(const TrainOptions& options, const hdf5::Attributes& attributes,
                                         const std::vector<float>& offset, const std::vector<float>& scale);

}  // namespace codistill
