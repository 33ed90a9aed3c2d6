#include <fmt/ranges.h>

#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/usual_names.hpp"

namespace codistill {
namespace {

using Indices = std::vector<Index>;

class VariableChooser {
 public:
  VariableChooser(const std::vector<Variable>& variables, const std::string& source_name,
                  const TableSource& source)
      : variables_(variables), source_name_(source_name), source_(source) {
    for (const Variable& variable : variables) names_.push_back(variable.name);
    const Indices ignored = ignored_columns(names_, source, source_name);
    for (Index i = 0; i < std::ssize(variables); ++i) {
      if (!variables[i].is_index && std::ranges::count(ignored, i) == 0) unused_.push_back(i);
    }
  }

  std::unique_ptr<Table> open() {
    const Indices weights = take(listed_columns(names_, source_.sample_weights, source_name_,
                                                source_.reads_weights() ? "--sample-weights" : nullptr));
    const Indices labels = take(label_indices());
    TableArrays arrays;
    if (source_.with_features) {
      const Indices features = take(feature_indices());
      require_apart(features, labels, "labels", names_);
      require_apart(features, weights, "weights", names_);
      if (features.empty())
        throw bad_input("{} has no column of features. Its columns are {}.", source_name_,
                        format_list(names_, 20));
      arrays.features = joined_features(opened(features), source_name_, source_);
    }
    if (source_.with_labels) arrays.labels = joined_labels(opened(labels), source_name_);
    if (source_.reads_weights()) arrays.weights = variables_[weights.front()].open();
    arrays.kept = opened(source_.keeps_what_it_has
                             ? existing_columns(names_, source_.keep_columns, source_name_)
                             : listed_columns(names_, source_.keep_columns, source_name_, "--keep-columns"));
    // A file of labels may have an id.
    if (!source_.with_features && !unused_.empty())
      failure_of([&] { arrays.kept = opened({unused_.front()}); });
    if (!source_.with_features)
      std::erase_if(arrays.kept, [](const NamedArray& kept) { return kept.array->width() > 1; });
    std::unique_ptr<Table> table = table_of_arrays(std::move(arrays), source_);
    if (source_.with_labels) table->label_column = fmt::format("{}", fmt::join(names_of(labels), ","));
    for (Index i = 0; i < std::ssize(variables_) && source_.with_features && !source_.expected; ++i) {
      if (variables_[i].is_index && std::ranges::count(taken_, i) == 0) unused_.push_back(i);
    }
    if (!unused_.empty() && source_.with_features)
      table->skipped.push_back(
          fmt::format("{}: not reading {}.", source_name_, format_list(names_of(unused_), 6)));
    return table;
  }

 private:
  Indices take(Indices indices) {
    for (const Index index : indices) std::erase(unused_, index);
    taken_.insert(taken_.end(), indices.begin(), indices.end());
    return indices;
  }

  std::vector<std::string> names_of(const Indices& indices) const {
    std::vector<std::string> names;
    for (const Index index : indices) names.push_back(names_[index]);
    return names;
  }

  NamedArrays opened(const Indices& indices) const {
    NamedArrays arrays;
    for (const Index index : indices) arrays.push_back({names_[index], variables_[index].open()});
    return arrays;
  }

  Indices label_indices() const { return named_label_columns(names_, unused_, source_, source_name_); }

  Indices feature_indices() const {
    const bool must_fit = source_.features_are_given || !source_.expected;
    if (Indices listed =
            listed_columns(names_, source_.features, source_name_, must_fit ? "--features" : nullptr);
        !listed.empty())
      return listed;
    if (!source_.expected || source_.expected->columns.empty()) return unused_;
    Indices wanted;
    for (const std::string& column : source_.expected->columns) {
      // The columns a[0], a[1], ... are one variable.
      std::optional<Index> found = find_column(names_, column, source_name_);
      if (!found && column.ends_with(']'))
        found = find_column(names_, column.substr(0, column.rfind('[')), source_name_);
      if (!found) match_columns(names_, {column}, source_name_);
      if (found && std::ranges::count(wanted, *found) == 0) wanted.push_back(*found);
    }
    return wanted;
  }

  const std::vector<Variable>& variables_;
  const std::string& source_name_;
  const TableSource& source_;
  std::vector<std::string> names_;
  Indices unused_, taken_;
};

}  // namespace

std::unique_ptr<Table> table_of_variables(const std::vector<Variable>& variables,
                                          const std::string& source_name, const TableSource& source) {
  return VariableChooser(variables, source_name, source).open();
}

}  // namespace codistill
