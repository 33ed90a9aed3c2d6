#pragma once

#include "codistill/data/table.hpp"

// The working copy of a text file, in which any row can be found. It is three files: the features as float32,
// a tag for each row, and the kept cells, each with a zero byte after it.
namespace codistill::csv_copy {

/// The indices in a tag, which is doubles.
enum Tag { line, kept_end, weight, first_label };

inline std::string tags_of(const std::string& copy) { return copy + ".tags"; }
inline std::string kept_of(const std::string& copy) { return copy + ".kept"; }
inline Index tag_size(const Schema& schema) { return first_label + schema.label_width; }

}  // namespace codistill::csv_copy
