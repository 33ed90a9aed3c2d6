#pragma once

#include "codistill/data/loading/training_data.hpp"

// Which rows of a training set validate, and which each team trains on. Running text is cut into contiguous
// parts, since neighbouring samples have much in common, and move with each epoch's offset.
namespace codistill {

/// By --validation-fraction. `path` names the table in errors.
RowSplit hold_out_validation_rows(const TableInfo& table, const std::string& path, const TokenFormat& tokens,
                                  const DataOptions& options);

/// A team's part of a table's training rows, for --split-data.
RowSelection share_of_team(const RowSelection& rows, const TableInfo& table, int team, int teams);

}  // namespace codistill
