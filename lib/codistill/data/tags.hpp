#pragma once

#include "codistill/data/classes.hpp"

// A cell that lists several labels: "rain fog", "Action|Comedy", or "['a', 'b']" as pandas writes a list.
namespace codistill {

/// Splits at commas, semicolons, bars and line breaks, and perhaps at spaces.
std::vector<std::string> split_tags(const std::string& cell, bool at_spaces);

/// All tags of a column's distinct cells, sorted. Spaces separate them only where nothing else does.
ClassList find_tags(const std::vector<std::string>& cells);

/// Whether they are like "[0, 1, 1]", where a place and not a name tells the label.
bool look_like_rows_of_bits(const std::vector<std::string>& cells);

/// Whether those cells combine tags, and are not just classes whose names share words.
bool look_like_tags(const std::vector<std::string>& cells);

}  // namespace codistill
