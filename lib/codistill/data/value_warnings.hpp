#pragma once

#include "codistill/data/data_spec.hpp"

// Warnings of values that can be trained on, but most likely give a bad model.
namespace codistill {

/// From rows that are spread over a training set, as the model would get them.
std::vector<std::string> warnings_about_features(Table& table, const DataOptions& options,
                                                 const DataSpec& spec);

/// For a regression that was not asked for, where the labels nearly are classes.
std::vector<std::string> warnings_about_regression(Table& table);

/// From the moments of the training targets.
std::vector<std::string> warnings_about_target_units(const std::vector<double>& moments,
                                                     const Schema& schema);

/// For classes that were not asked for, where they may be a quantity. `counts` has the training rows of each.
std::vector<std::string> warnings_about_classes(const ClassList& classes, const std::vector<double>& counts);

}  // namespace codistill
