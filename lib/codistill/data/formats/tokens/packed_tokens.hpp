#pragma once

#include "codistill/core/command_result.hpp"
#include "codistill/core/console.hpp"
#include "codistill/data/formats/tokens/token_arrays.hpp"
#include "codistill/storage/hdf5_file.hpp"

// The files of `codistill pack` that hold tokens.
namespace codistill {

/// The source has the model's format.
CommandResult pack_tokens(TableSource source, const std::string& output, const Console& console);

bool holds_packed_tokens(const hdf5::File& file);
/// The split that the source asks for. Bad input if the model would tokenise its text otherwise.
TokenArrays open_packed_tokens(const hdf5::File& file, const std::string& path, const TableSource& source,
                               TableInfo& report);

}  // namespace codistill
