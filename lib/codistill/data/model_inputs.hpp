#pragma once

#include "codistill/data/table.hpp"

// A model of several inputs takes one array for each. A row holds them side by side, as floats.
namespace codistill {

/// The table with one array for each of the source's inputs, in their order.
std::unique_ptr<Table> as_model_inputs(std::unique_ptr<Table> table, const TableSource& source);

/// For each of the `wanted` inputs, its number among the arrays: by name if each has one, and else in order.
/// Nothing if neither fits.
std::optional<std::vector<Index>> match_inputs(const std::vector<InputArray>& wanted,
                                               const std::vector<InputArray>& arrays);

/// Where one of the arrays lies in a row.
Range columns_of_array(const std::vector<InputArray>& arrays, Index number);

/// What --normalize auto divides each value of a row by.
std::vector<float> divisors_of_inputs(const std::vector<InputArray>& inputs);

/// Bad input unless some columns of these rows hold whole numbers from 0 to below the limit.
void require_indices(Table& table, Range rows, Destination features, Range columns, Index limit,
                     const std::string& array = "");

}  // namespace codistill
