#include "codistill/data/formats/csv/format.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <functional>
#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"

namespace codistill {
namespace {

class ColumnPlanner {
 public:
  ColumnPlanner(const std::string& path, const std::string& source_name, const TableSource& source)
      : source_name_(source_name),
        source_(source),
        sample_(CsvSample::of(path, source_name, source.encoding)),
        header_(sample_, source.label_names(), source.expected, source_name),
        format_{
            .separator = sample_.separator, .first_line = sample_.records[0].line, .names = header_.names} {}

  CsvFormat plan() {
    if (header_.is_of_numbers)
      note(fmt::format("line {} is taken as the names of the columns", header_.line));
    format_.header_line = header_.line;
    name_titles();
    if (!source_.expected) warn_of_numbers_as_names();
    list_columns();
    take_weights();
    format_.labels = header_.exists
                         ? named_label_columns(header_.names, format_.features, source_, source_name_)
                         : labels_by_position();
    for (const Index label : format_.labels) std::erase(format_.features, label);
    if (index_ && std::ranges::count(format_.labels, *index_) == 0)
      note(fmt::format("column {} has no name, and is dropped as an index", *index_ + 1));
    choose_features();
    if (!source_.with_labels) format_.labels.clear();
    find_categories();
    learn_numbers();
    describe_table();
    return std::move(format_);
  }

 private:
  void name_titles() {
    if (header_.titles.empty()) return;
    const CsvSample::Record &first = header_.titles.front(), &last = header_.titles.back();
    const std::string lines = &first == &last ? fmt::format("line {} is", first.line)
                                              : fmt::format("lines {} to {} are", first.line, last.line);
    // Without a header, nothing shows where the rows begin.
    const bool needs_warning = !header_.exists && !last.cell(0).starts_with('#');
    const std::string text =
        fmt::format("{}: {} passed over as a title: {}.", source_name_, lines,
                    excerpt(fmt::format("{}", fmt::join(first.cells, std::string(1, sample_.separator)))));
    if (needs_warning) {
      format_.info.warnings.emplace_back(text);
    } else {
      format_.info.skipped.push_back(text);
    }
  }

  bool is_matched_by_name() const {
    return header_.exists && source_.expected && !source_.expected->columns.empty();
  }

  void note(const std::string& text) { format_.info.notes.push_back(source_name_ + ": " + text + "."); }

  template <class Test>
  bool all_cells(Index column, Test test) const {
    return std::ranges::all_of(sample_.records,
                               [&](const auto& record) { return test(record.cell(column)); });
  }

  void list_columns() {
    const std::vector<Index> ignored = ignored_columns(header_.names, source_, source_name_);
    for (Index column = 0; column < std::ssize(header_.names); ++column) {
      const std::string& name = header_.names[column];
      if (std::ranges::find(ignored, column) != ignored.end()) continue;
      if (name.empty() && all_cells(column, [](const std::string& cell) { return cell.empty(); })) {
        format_.blank.push_back(column);
      } else if (header_.exists && format_.features.empty() &&
                 (name.empty() || name.starts_with("Unnamed: "))) {
        index_ = column;
      } else {
        format_.features.push_back(column);
      }
    }
  }

  void take_weights() {
    const auto& expected = source_.expected;
    const Index without = expected ? expected->width + (source_.with_labels ? expected->label_width : 0) : 0;
    if (!source_.reads_weights() && !header_.exists && std::ssize(format_.features) <= without) return;
    const std::vector<Index> found = listed_columns(header_.names, source_.sample_weights, source_name_,
                                                    source_.reads_weights() ? "--sample-weights" : nullptr);
    if (found.empty()) return;
    std::erase(format_.features, found.front());
    if (source_.reads_weights()) format_.weight = found.front();
  }

  std::vector<Index> labels_by_position() {
    const std::vector<Index>& columns = format_.features;
    const Index count = std::ssize(columns);
    const auto& expected = source_.expected;
    const Index extra = expected ? count - expected->width : -1;
    if (count == 0 ||
        (!source_.with_labels && (!expected || extra != std::max<Index>(expected->label_width, 1))))
      return {};
    if (extra == 0)
      throw NoLabels(bad_input("{} has {}, which the features take, so it has no labels.", source_name_,
                               counted(count, "column")));
    if (std::vector<Index> listed = listed_columns(header_.names, source_.labels, source_name_);
        !listed.empty())
      return listed;
    if (!source_.with_features && count == 1) return columns;
    if (expected && expected->label_width <= 1 && expected->label_position >= 0 &&
        expected->label_position < count)
      return {columns[expected->label_position]};
    if (!source_.labels.empty() && !source_.labels_are_a_hint()) {
      throw bad_input("{} has no header, so --labels must be a column's number from 1 to {}, but is {}.",
                      source_name_, header_.names.size(), excerpt(source_.labels));
    }
    const auto is_text = [&](Index column) { return all_cells(column, std::not_fn(is_number)); };
    const Index label =
        is_text(columns.front()) && !is_text(columns.back()) ? columns.front() : columns.back();
    if (!is_text(label) && count > 1 && source_.with_features && holds_small_whole_numbers(columns.front()) &&
        !looks_like_classes(label)) {
      throw bad_input(
          "{} has no header, and its labels could be the first column or the last. Pass --labels {} or "
          "--labels {}.",
          source_name_, columns.front() + 1, label + 1);
    }
    if (source_.with_labels)
      note(fmt::format("there is no header, so column {} is taken as the label; --labels N names another",
                       label + 1));
    return {label};
  }

  void choose_features() {
    std::vector<Index>& features = format_.features;
    if (!source_.with_features) {
      if (header_.exists && !features.empty()) format_.kept = {features.front()};
      if (features.empty() && index_ && std::ranges::count(format_.labels, *index_) == 0)
        format_.kept = {*index_};
      return features.clear();
    }
    format_.kept = source_.keeps_what_it_has
                       ? existing_columns(header_.names, source_.keep_columns, source_name_)
                       : listed_columns(header_.names, source_.keep_columns, source_name_, "--keep-columns");
    if (source_.keeps_what_it_has && index_ && names_of({*index_}).front() == source_.keep_columns)
      format_.kept = {*index_};
    const auto& expected = source_.expected;
    if (is_matched_by_name()) {
      match_the_training_set();
    } else if (const auto listed = listed_columns(header_.names, source_.features, source_name_,
                                                  expected ? nullptr : "--features");
               !listed.empty() && (!expected || std::ssize(listed) == expected->width)) {
      if (source_.with_labels) require_apart(listed, format_.labels, "labels", header_.names);
      if (format_.weight) require_apart(listed, {*format_.weight}, "weights", header_.names);
      features = listed;
    }
    if (features.empty())
      throw bad_input(
          "{} has no column of features. Cells are separated by commas, semicolons, tabs, | or spaces.",
          source_name_);
    if (!expected) warn_of_row_numbers();
    if (expected && !source_.with_labels && !format_.labels.empty() && !header_.exists)
      warn_of_unread_column();
  }

  void warn_of_unread_column() {
    std::vector<int> numbers;
    numbers.reserve(format_.features.size());
    for (const Index column : format_.features) numbers.push_back(static_cast<int>(column) + 1);
    const std::string ranks = format_ranks(numbers);
    format_.info.warnings.emplace_back(
        fmt::format("{} has no header, and more columns than the model takes. Its column{} taken as the "
                    "features, and column {} as a label. If another is too many, such as a row number, drop "
                    "that with --ignore N.",
                    source_name_,
                    ranks.substr(std::string_view("rank").size()) + (numbers.size() == 1 ? " is" : " are"),
                    format_.labels.front() + 1),
        Objection::columns);
  }

  void find_categories() {
    const auto& expected = source_.expected;
    const std::vector<Index> named =
        expected || !source_.with_features
            ? std::vector<Index>()
            : listed_columns(header_.names, source_.categorical, source_name_, "--categorical");
    for (Index index = 0; const Index column : format_.features) {
      const bool is_named =
          expected ? expected->categories.contains(index) : std::ranges::count(named, column) > 0;
      const auto is_text = [&] {
        return all_cells(column, std::not_fn(is_value)) && !all_cells(column, means_missing);
      };
      if (is_named || (!expected && is_text())) format_.categorical[index] = is_named;
      ++index;
    }
  }

  bool holds_small_whole_numbers(Index column) const {
    return all_cells(column, [](const std::string& cell) {
      const double value = NumberReader().read(cell).value_or(0.5);
      return value == std::trunc(value) && std::abs(value) < 2000;
    });
  }

  /// A few numbers from about 0 on, of which none fills nearly all rows, as 0 does at the edge of an image.
  bool looks_like_classes(Index column) const {
    if (!holds_small_whole_numbers(column)) return false;
    std::map<double, Index> counts;
    Index commonest = 0;
    for (const auto& record : sample_.records) {
      commonest = std::max(commonest, ++counts[NumberReader().read(record.cell(column)).value()]);
    }
    const Index rows = std::ssize(sample_.records);
    return 2 * std::ssize(counts) <= rows && 20 * commonest < 19 * rows &&
           counts.rbegin()->first <= 2.0 * static_cast<double>(counts.size());
  }

  void warn_of_numbers_as_names() {
    for (const std::string& given : split(source_.labels + "," + source_.ignore, ',')) {
      const Index number = parse_number<Index>(given).value_or(0);
      const auto named = std::ranges::find(header_.names, given);
      const Index column = named - header_.names.begin();
      if (number < 1 || number > std::ssize(header_.names) || named == header_.names.end() ||
          column + 1 == number)
        continue;
      format_.info.warnings.emplace_back(
          fmt::format("{}: {} is taken as the name of {}, and not as a column's number.", source_name_, given,
                      format_.describe(column)));
    }
  }

  void match_the_training_set() {
    const std::vector<Index> candidates = std::exchange(format_.features, {});
    std::vector<std::string> names = names_of(candidates);
    for (const Index index : match_columns(names, source_.expected->columns, source_name_)) {
      format_.features.push_back(candidates[index]);
      names[index].clear();
    }
    for (const std::string& kept : names_of(format_.kept)) std::erase(names, kept);
    std::erase(names, "");
    if (names.empty() || (source_.split == Split::training && !source_.features.empty())) return;
    // In a shard of the training set, it is more likely a loss.
    if (source_.split != Split::training) return note("not reading " + format_list(names, 5));
    format_.info.warnings.emplace_back(
        fmt::format("{}: the first file of the training data lacks or ignores {}, so that is not read.",
                    source_name_, format_list(names, 5)));
  }

  std::vector<std::string> names_of(const std::vector<Index>& columns) const {
    std::vector<std::string> names;
    for (const Index column : columns) {
      const std::string& name = header_.names[column];
      names.push_back(name.empty() ? fmt::format("column {}", column + 1) : name);
    }
    return names;
  }

  void warn_of_row_numbers() {
    const Index column = format_.features.front();
    Index next = parse_number<int>(sample_.records[0].cell(column)).value_or(0);
    const auto counts_on = [&](const std::string& cell) { return parse_number<Index>(cell) == next++; };
    const std::string& name = header_.names[column];
    const bool is_named_so = lower_case(name) == "id" || lower_case(name) == "index";
    if (!source_.features.empty() ||
        (!is_named_so && (sample_.records.size() < 10 || !all_cells(column, counts_on))))
      return;
    format_.info.warnings.emplace_back(
        fmt::format("{} of {} seems to number the rows, but is read as a feature. Drop it with --ignore {}.",
                    format_.describe(column), source_name_,
                    name.empty() ? std::to_string(column + 1) : excerpt(name)),
        Objection::ids);
  }

  void learn_numbers() {
    // In a cell of tags, "2,3" is a list.
    const bool may_hold_tags = source_.task == TaskKind::multi_label && format_.labels.size() == 1;
    std::vector<Index> columns = may_hold_tags ? std::vector<Index>() : format_.labels;
    if (format_.weight) columns.push_back(*format_.weight);
    for (Index index = 0; const Index column : format_.features) {
      if (!format_.categorical.contains(index++)) columns.push_back(column);
    }
    for (const auto& record : sample_.records) {
      for (const Index column : columns) format_.numbers.learn_from(record.cell(column));
    }
    // Semicolons come from places where 987 may stand beside 1.234 in a column of whole numbers.
    const auto has_point = [](const std::string& cell) { return cell.find('.') != std::string::npos; };
    const auto is_mixed = [&](Index column) {
      return !all_cells(column, [&](const std::string& cell) {
        return has_point(cell) || means_missing(cell);
      }) && !all_cells(column, std::not_fn(has_point));
    };
    if (sample_.separator == ';' && std::ranges::any_of(columns, is_mixed)) {
      format_.numbers.treat_points_as_ambiguous();
    }
  }

  void describe_table() {
    TableInfo& info = format_.info;
    info.width = std::ssize(format_.features);
    info.features_source = source_name_;
    if (header_.exists)
      info.columns = is_matched_by_name() ? source_.expected->columns : names_of(format_.features);
    info.is_text = true;
    info.imputes = source_.imputes();
    info.has_weights = format_.weight.has_value();
    info.kept_columns = names_of(format_.kept);
    if (format_.labels.empty()) return;
    const Index first = format_.labels.front();
    info.label_width = std::ssize(format_.labels);
    info.labels_source = info.label_width > 1 ? source_name_ : source_name_ + " " + format_.describe(first);
    info.label_column = header_.names[first];
    info.label_position =
        std::ranges::count_if(format_.features, [&](Index column) { return column < first; });
    if (info.label_width == 1 || !header_.exists) return;
    info.label_columns = names_of(format_.labels);
    info.label_column = fmt::format("{}", fmt::join(info.label_columns, ","));
  }

  const std::string& source_name_;
  const TableSource& source_;
  CsvSample sample_;
  CsvHeader header_;
  CsvFormat format_;
  std::optional<Index> index_;
};

}  // namespace

CsvFormat CsvFormat::of(const std::string& path, const std::string& shown_as, const TableSource& source) {
  return ColumnPlanner(path, shown_as, source).plan();
}

std::string CsvFormat::describe(Index column) const {
  const bool is_named = column < std::ssize(names) && !names[column].empty();
  return fmt::format("column {}{}", column + 1, is_named ? " (" + excerpt(names[column]) + ")" : "");
}

}  // namespace codistill
