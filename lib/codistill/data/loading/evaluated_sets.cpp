#include "codistill/data/loading/evaluated_sets.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/formats/data_files.hpp"

namespace codistill {
namespace {

/// Without a `given` path, it is a split of the training data, which may turn out to have no labels.
TableSource evaluated_source(const TableSource& training, Split split, const std::string& given,
                             const DataFit& data) {
  TableSource source = training;
  const Schema& schema = data.unshaped;
  if (!given.empty()) source.path = given;
  source.split = split;
  if (data.spec.task == TaskKind::multi_label) source.task = data.spec.task;
  source.expected = data.spec.features.decoded(schema);
  source.may_lack_labels = given.empty() && split == Split::test;
  // A column's name or number means nothing in a file of arrays, and a file of labels serves one set.
  source.names_are_hints = file_named_by(source.labels)
                               ? source.path != training.path
                               : schema.label_position >= 0 || !schema.label_column.empty();
  return source;
}

void require_suitable(const TableInfo& table, const TableSource& source, const OpenTrainingSet& training,
                      const DataFit& data) {
  if (!data.spec.layout.axes.empty()) require_layout(table, data.spec.layout);
  require_same_shapes(table, data.unshaped, "the training data");
  const std::string name =
      (source.split == Split::test ? "the test set in " : "the validation set in ") + source.path;
  require_alike(table, name, data.unshaped, training.options.data_of(0));
  data.require_same_scale(table, name, training.first_name);
}

}  // namespace

EvaluatedSets::EvaluatedSets(Job& job, const Group& world, const OpenTrainingSet& training,
                             bool resumes_with_validation_set, TrainingData& data)
    : test_(std::in_place, job), validation_(std::in_place, job) {
  const auto open = [&](std::optional<NodeTable>& table, Split split, const std::string& given,
                        bool has_split) {
    const bool is_wanted = !given.empty() || has_split, has_rows_to_check = is_wanted && !data.spec.tokens;
    const TableSource source = evaluated_source(training.source, split, given, data);
    table.emplace(job, is_wanted ? std::optional(source) : std::nullopt, &training.table);
    const bool lacks_labels = has_rows_to_check && table->info().label_width == 0;
    if (lacks_labels)
      data.notes.push_back(
          fmt::format("{} has no labels, so there is no test set. `codistill predict` takes it.",
                      table->info().features_source));
    const std::vector<int> lacking = all_gather_results(world, [&] {
      if (lacks_labels) return 1;
      table->encode(data.spec.features);
      if (has_rows_to_check) require_suitable(table->info(), source, training, data);
      return 0;
    });
    if (std::ranges::count(lacking, 1) > 0) table.emplace(job);
    data.add(table->info());
  };

  const DataOptions& options = training.options;
  const DataSummary& own = training.outlines[options.has_data_for_each_team() ? training.team : 0];
  if (!options.test_data.empty() || std::ranges::any_of(training.outlines, &DataSummary::has_test_split))
    open(test_, Split::test, options.test_data, own.has_test_split);

  const bool needs_split = options.validation_fraction == 0 && options.validation_data.empty() &&
                           (options.patience > 0 || resumes_with_validation_set);
  if (needs_split && options.patience > 0 &&
      !std::ranges::all_of(training.outlines, &DataSummary::has_validation_split)) {
    throw SharedError(bad_input(
        "--patience goes by the validation loss, never by the test set. Add --validation-fraction or "
        "--validation-data."));
  }
  if (!options.validation_data.empty() || needs_split)
    open(validation_, Split::validation, options.validation_data, own.has_validation_split);
  if (*validation_) data.rows.validation = RowSelection(validation_->info().rows);
  if (const std::string& part = training.table.info().validation_split; !*validation_ && !part.empty()) {
    data.notes.push_back(
        fmt::format("{} has the validation part {}, which is not used. To use it, pass --validation-data "
                    "{} or, with no --validation-fraction, --patience.",
                    options.data_of(0), part, options.data_of(0)));
  }
}

}  // namespace codistill
