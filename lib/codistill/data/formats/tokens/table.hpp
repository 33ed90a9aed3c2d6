#pragma once

#include "codistill/data/formats/array.hpp"
#include "codistill/data/open_table.hpp"

namespace codistill {

/// The arrays, one after another, as a sequence of tokens. It is read as rows of bytes: row i has the tokens
/// from i · context through (i + 1) · context, and zeros after the last one. Each token is checked as it is
/// read.
std::unique_ptr<Table> table_of_tokens(std::vector<std::unique_ptr<Array>> arrays, TokenFormat format,
                                       const std::string& source_name);

/// Such a table from text or token files, or from a folder, pattern or archive of them.
std::unique_ptr<Table> open_tokens(const TableSource& source, Scratch& scratch);

}  // namespace codistill
