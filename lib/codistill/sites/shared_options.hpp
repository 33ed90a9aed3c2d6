#pragma once

#include "codistill/run/options/train_options.hpp"

namespace codistill {

/// What others learn of the name of a site's ONNX file.
constexpr const char* kSharedOnnxName = "model.onnx";

/// The options that all sites must have alike, as JSON. None is a path. One that a team has otherwise than
/// team 0 is there again, as "T:NAME".
std::string shared_options(const TrainOptions& options);

/// The same before the data is read. It leaves out the defaults that may still adapt, whose values would
/// mislead.
std::string first_shared_options(const TrainOptions& options);

/// As in "--lr is 0.1 here, but 0.01 at site north". Empty if they are alike.
std::string difference_of_options(const std::string& own, const std::string& others,
                                  const std::string& where);

/// A team's options, as far as they are shared.
TrainOptions options_from_shared(const std::string& shared, int team, const std::string& source);

}  // namespace codistill
