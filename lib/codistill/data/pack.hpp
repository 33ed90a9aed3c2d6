#pragma once

#include "codistill/core/command_result.hpp"
#include "codistill/core/console.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

/// Writes a data set, with its test split if it has one, as the HDF5 file that trains fastest and gives the
/// same weights. The file appears whole or not at all, and little of it is in memory at a time.
CommandResult pack_data_set(TableSource source, const std::string& output, const Console& console);

}  // namespace codistill
