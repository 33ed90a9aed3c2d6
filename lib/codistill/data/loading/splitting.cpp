#include "codistill/data/loading/splitting.hpp"

#include <cmath>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

RowSplit hold_out_validation_rows(const TableInfo& table, const std::string& path, const TokenFormat& tokens,
                                  const DataOptions& options) {
  const Index count = std::llround(options.validation_fraction * static_cast<double>(table.rows));
  if (options.validation_fraction > 0 && (count == 0 || count == table.rows)) {
    throw bad_input("--validation-fraction {} of the {} of {} leaves none for {}.",
                    options.validation_fraction, counted(table.rows, "row"), path,
                    count == 0 ? "validation" : "training");
  }
  if (table.tokens == 0) return hold_out(table.rows, count, options.data_seed);
  if (table.tokens <= tokens.context) {
    throw bad_input(
        "{} has {}, but one sample with its targets takes {}. Give more text, or a smaller --context.",
        table.features_source, counted(table.tokens, "token"), tokens.context + 1);
  }
  return hold_out_end(table.rows, count);
}

RowSelection share_of_team(const RowSelection& rows, const TableInfo& table, int team, int teams) {
  return table.tokens > 0 ? RowSelection(table.rows, rows.span().share(team, teams)) : rows.part(team, teams);
}

}  // namespace codistill
