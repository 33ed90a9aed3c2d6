#pragma once

#include "codistill/data/table.hpp"
#include "codistill/text/unicode.hpp"

// Texts that are, or look like, the same text.
namespace codistill {

using unicode::composed;

/// Two of the names that differ only in letter case, accents, width, spaces or a final period.
std::optional<std::pair<std::string, std::string>> find_look_alikes(const std::vector<std::string>& names);

/// The table with its categories and text labels numbered in sorted order. If it `composes` them, equivalent
/// spellings are one.
std::unique_ptr<Table> with_sorted_texts(std::unique_ptr<Table> table, bool composes);

/// "NA" marks a missing value, but is also North America and sodium. Readers keep it as a category, and it
/// counts as missing unless the training data has it beside other gaps.
bool may_mean_missing(std::string_view category);

}  // namespace codistill
