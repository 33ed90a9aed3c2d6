#pragma once

#include "codistill/run/options/train_options.hpp"

namespace codistill {

/// What a run has read, and no output may replace: its data, the model that it started from, and its
/// teachers. If the run now lies in another `folder` than it was written to, they may have moved along with
/// it.
std::vector<std::string> inputs_of_run(const TrainOptions& options, const std::string& folder);

/// A model's file, and the names under which exporters put the weights of an ONNX file beside it.
std::vector<std::string> with_external_data(const std::string& path);

}  // namespace codistill
