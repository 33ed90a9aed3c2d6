#include "codistill/data/loading/data_messages.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/config/values.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/value_warnings.hpp"

namespace codistill {
namespace {

void add_new(const std::vector<std::string>& messages, std::vector<std::string>& all) {
  std::ranges::copy_if(messages, std::back_inserter(all),
                       [&](const std::string& one) { return std::ranges::count(all, one) == 0; });
}

}  // namespace

void warn_about_inferred_task(const NodeTable& training, const std::string& path,
                              std::string_view language_model, TrainingData& data) {
  if (data.spec.task == TaskKind::regress) {
    const std::string warning = training.on_reader([&](const auto& table) {
      const std::string of_tokens = warning_about_tokens(*table, language_model);
      const std::vector<std::string> others =
          of_tokens.empty() ? warnings_about_regression(*table) : std::vector{of_tokens};
      return others.empty() ? "" : others.front();
    });
    if (!warning.empty()) data.warnings.push_back(warning);
  }
  const TaskKind packed = training.info().packed_task;
  if (packed != TaskKind::automatic && packed != data.spec.task) {
    data.warnings.push_back(fmt::format(
        "{0} was packed for --task {1}, but by its labels this run will {2}. Pass --task {1} here too.", path,
        name_of(packed), name_of(data.spec.task)));
  }
}

void collect_messages(const Group& world, const NodeTable& training, bool represents,
                      const std::vector<const TableInfo*>& evaluated, const DataOptions& options,
                      TrainingData& data) {
  TableInfo own = represents ? training.info() : TableInfo();
  const std::vector<std::string> of_sets = all_gather_results(world, [&] {
    training.on_node([&](const auto& table) {
      if (represents && !data.spec.tokens)
        add_new(warnings_about_features(*table, options, data.spec), own.warnings);
      return "";
    });
    return represents ? own.serialized() : "";
  });
  const auto add_those_of = [&data](const TableInfo& table) {
    add_new(table.all_notes(), data.notes);
    add_new(table.warnings, data.warnings);
  };
  for (const std::string& bytes : of_sets) {
    if (!bytes.empty()) add_those_of(TableInfo::from_serialized(bytes));
  }
  for (const TableInfo* table : evaluated) add_those_of(*table);
}

}  // namespace codistill
