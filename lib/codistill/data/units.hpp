#pragma once

#include "codistill/data/table.hpp"

// The units of columns, as NetCDF spells them: "K", "hours", "days since 2020-01-01".
namespace codistill {

/// Empty where it is not known.
std::string unit_of(const Units& units, Index column);
/// From this column on. Columns come in rising order.
void set_unit(Units& units, Index column, const std::string& unit);

/// For "datetime64[us]" or "timedelta64[s]". Empty for any other of NumPy's types.
std::string unit_of_numpy_type(const std::string& type);

/// The table with its dates and durations in the units and from the origins of `wanted`, which has the same
/// columns. Any other difference of units is bad input.
std::unique_ptr<Table> in_units_of(std::unique_ptr<Table> table, const Schema& wanted);

/// For two sets that are not converted to each other. Named columns are matched by name.
void require_same_units(const Schema& first, const Schema& second, const std::string& first_name,
                        const std::string& second_name);

}  // namespace codistill
