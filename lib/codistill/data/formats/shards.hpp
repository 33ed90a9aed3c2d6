#pragma once

#include "codistill/data/table.hpp"

namespace codistill {

/// One table of all their rows, after checking that they are alike.
std::unique_ptr<Table> joined_shards(std::vector<std::unique_ptr<Table>> shards, const std::string& place);

}  // namespace codistill
