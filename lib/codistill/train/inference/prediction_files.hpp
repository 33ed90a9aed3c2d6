#pragma once

#include "codistill/train/inference/inference.hpp"

// Each is collective, and fills a new file at `path` with the answers for all rows, in their order.
namespace codistill {

/// All ranks format their rows, and the first writes them.
void write_csv_predictions(Inference& inference, const std::string& path);

/// All ranks write their rows.
void write_hdf5_predictions(Inference& inference, const std::string& path);

}  // namespace codistill
