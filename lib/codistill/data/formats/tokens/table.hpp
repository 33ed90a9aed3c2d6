#pragma once

#include "codistill/data/formats/array.hpp"
#include "codistill/data/open_table.hpp"

namespace codistill {

/// A language model's data. If its files have documents or choose their targets, that is a DocumentTable.
/// Otherwise they are one sequence, which is read as rows of bytes: row i has the tokens from i · context
/// through (i + 1) · context, and zeros after the last one. Each token is checked as it is read.
std::unique_ptr<Table> open_tokens(const TableSource& source, Scratch& scratch);

}  // namespace codistill
