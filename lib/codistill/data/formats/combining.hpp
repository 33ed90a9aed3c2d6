#pragma once

#include <functional>

#include <optional>
#include <string>
#include <vector>

#include "codistill/data/table.hpp"

// Tables that are made of other tables.
namespace codistill {

/// The column with this name in any letter case, or else with this number, counted from 1.
std::optional<Index> find_column(const std::vector<std::string>& names, const std::string& wanted,
                                 const std::string& source_name);

/// The items of a list with commas. A name that exists may itself hold commas.
std::vector<std::string> names_in(const std::string& list,
                                  const std::function<bool(const std::string&)>& exists);
std::vector<std::string> names_in(const std::string& list, const std::vector<std::string>& columns);

/// Those of an option's list. If one is missing, that is an error; or, without an `option`, none are found.
std::vector<Index> listed_columns(const std::vector<std::string>& names, const std::string& list,
                                  const std::string& source_name, const char* option = nullptr);
/// Those of the list's names that are there.
std::vector<Index> existing_columns(const std::vector<std::string>& names, const std::string& list,
                                    const std::string& source_name);
/// Throws if a column is among both.
void require_apart(const std::vector<Index>& features, const std::vector<Index>& others, const char* role,
                   const std::vector<std::string>& names);

bool is_usual_label_name(const std::string& name);
/// The one of the candidates that is plainly the label. None of the `features` of the training set is.
std::optional<Index> usual_label_column(const std::vector<std::string>& names,
                                        const std::vector<Index>& candidates,
                                        const std::vector<std::string>& features);
/// Those that the source or its training set names, or else the usual one. Throws NoLabels if it needs any
/// and there are none.
std::vector<Index> named_label_columns(const std::vector<std::string>& names,
                                       const std::vector<Index>& candidates, const TableSource& source,
                                       const std::string& source_name);

/// The columns that --ignore names.
std::vector<Index> ignored_columns(const std::vector<std::string>& names, const TableSource& source,
                                   const std::string& source_name);

/// Where each of the wanted names is. A missing one is an error.
std::vector<Index> match_columns(const std::vector<std::string>& names,
                                 const std::vector<std::string>& wanted, const std::string& source_name);

/// The table with these columns in this order; unchanged unless both have names.
std::unique_ptr<Table> with_columns(std::unique_ptr<Table> table, const std::vector<std::string>& wanted);

/// The features of one table with the labels of another, row by row. The columns that both have kept must
/// agree.
std::unique_ptr<Table> with_labels_of(std::unique_ptr<Table> table, std::unique_ptr<Table> labels);
/// The same with those labels as its weights.
std::unique_ptr<Table> with_weights_of(std::unique_ptr<Table> table, std::unique_ptr<Table> weights);

/// One table of all their rows, after checking that they are alike.
std::unique_ptr<Table> joined_shards(std::vector<std::unique_ptr<Table>> shards,
                                     const std::string& source_name);

}  // namespace codistill
