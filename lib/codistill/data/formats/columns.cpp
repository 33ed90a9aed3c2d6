#include "codistill/data/formats/combining.hpp"

#include <fmt/ranges.h>

#include <array>
#include <set>
#include <unordered_map>

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/spellings.hpp"
#include "codistill/data/units.hpp"

namespace codistill {
namespace {

class ChosenColumns final : public TableView {
 public:
  ChosenColumns(std::unique_ptr<Table> all, const std::vector<std::string>& wanted)
      : TableView(std::move(all)), indices_(match_columns(columns, wanted, features_source)) {
    categories.clear();
    for (Index i = 0; i < std::ssize(indices_); ++i) {
      if (inner_->categories.contains(indices_[i])) categories[i] = inner_->categories.at(indices_[i]);
    }
    units.clear();
    for (Index i = 0; i < std::ssize(indices_); ++i) set_unit(units, i, unit_of(inner_->units, indices_[i]));
    columns = wanted;
    width = std::ssize(wanted);
    label_position = -1;
    nd_shape.clear();
    arrays.clear();
  }

  void read_features(Range wanted, Destination to) override {
    const Index most = std::max<Index>(1, (1 << 18) / inner_->width);
    const auto choose = [&]<class T>(T* out) {
      std::vector<T> values(std::min(most, wanted.count) * inner_->width);
      for (const Range some : wanted.blocks(most)) {
        inner_->read_features(some, values.data());
        for (Index r = 0; r < some.count; ++r) {
          for (const Index index : indices_) *out++ = values[r * inner_->width + index];
        }
      }
    };
    std::visit(choose, to);
  }

 private:
  std::vector<Index> indices_;
};

/// Headers get wrapped, capitalised and spaced in other ways from one export to the next.
std::string plain_name(const std::string& name) {
  std::string plain = lower_case(composed(name));
  std::erase_if(plain,
                [](char letter) { return std::string_view(" \t\r\n_").find(letter) != std::string::npos; });
  return plain;
}

}  // namespace

std::optional<Index> find_column(const std::vector<std::string>& names, const std::string& wanted,
                                 const std::string& source_name) {
  const std::string plain = plain_name(wanted);
  for (const bool exactly : {true, false}) {
    const auto fits = [&](const std::string& name) {
      return exactly ? name == wanted : plain_name(name) == plain;
    };
    const auto first = std::ranges::find_if(names, fits);
    if (first == names.end()) continue;
    if (std::none_of(first + 1, names.end(), fits)) return first - names.begin();
    throw bad_input("{} has several columns named {}. Rename one, or give its number.", source_name,
                    excerpt(wanted));
  }
  const Index number = parse_number<Index>(wanted).value_or(0);
  return number >= 1 && number <= std::ssize(names) ? std::optional(number - 1) : std::nullopt;
}

std::vector<std::string> names_in(const std::string& list,
                                  const std::function<bool(const std::string&)>& exists) {
  constexpr std::size_t kMostPartsOfAName = 8;
  const std::vector<std::string> parts = list.empty() ? std::vector<std::string>() : split(list, ',');
  if (parts.size() > 1 && exists(list)) return {list};
  std::vector<std::string> names;
  for (std::size_t first = 0, end = 0; first < parts.size(); first = end) {
    const auto joined = [&] { return fmt::format("{}", fmt::join(&parts[first], parts.data() + end, ",")); };
    end = std::min(parts.size(), first + kMostPartsOfAName);
    while (end > first + 1 && !exists(joined())) --end;
    names.push_back(end > first + 1 || exists(parts[first]) ? joined()
                                                            : values::items_of(parts[first]).front());
  }
  return names;
}

std::vector<std::string> names_in(const std::string& list, const std::vector<std::string>& columns) {
  if (list.empty()) return {};
  std::set<std::string> plain;
  for (const std::string& name : columns) plain.insert(plain_name(name));
  return names_in(list, [&](const std::string& name) { return plain.contains(plain_name(name)); });
}

std::vector<Index> listed_columns(const std::vector<std::string>& names, const std::string& list,
                                  const std::string& source_name, const char* option) {
  std::vector<Index> found;
  for (const std::string& name : names_in(list, names)) {
    const std::optional<Index> column = name.empty() ? std::nullopt : find_column(names, name, source_name);
    if (column && std::ranges::count(found, *column) == 0) found.push_back(*column);
    if (column) continue;
    if (option == nullptr) return {};
    const bool has_names = std::ranges::count(names, "") < std::ssize(names);
    throw bad_input("{} names {}, but {} has {}.", option, excerpt(name), source_name,
                    has_names ? "the columns " + format_list(names, 20)
                              : fmt::format("only the column numbers 1 to {}", names.size()));
  }
  return found;
}

std::vector<Index> existing_columns(const std::vector<std::string>& names, const std::string& list,
                                    const std::string& source_name) {
  std::vector<Index> found;
  for (const std::string& name : names_in(list, names)) {
    if (const auto column = parse_number<Index>(name) ? std::nullopt : find_column(names, name, source_name))
      found.push_back(*column);
  }
  return found;
}

void require_apart(const std::vector<Index>& features, const std::vector<Index>& others, const char* role,
                   const std::vector<std::string>& names) {
  const auto both = std::ranges::find_first_of(features, others);
  if (both == features.end()) return;
  throw bad_input("--features names {}, which holds the {}. Take it out of the list.",
                  names[*both].empty() ? fmt::format("column {}", *both + 1) : excerpt(names[*both]), role);
}

bool is_usual_label_name(const std::string& name) {
  constexpr std::array kNames{"label", "labels", "target", "targets", "class", "y"};
  return std::ranges::find(kNames, lower_case(name)) != kNames.end();
}

std::optional<Index> usual_label_column(const std::vector<std::string>& names,
                                        const std::vector<Index>& candidates,
                                        const std::vector<std::string>& features) {
  std::vector<Index> usual;
  std::ranges::copy_if(candidates, std::back_inserter(usual), [&](Index column) {
    return is_usual_label_name(names[column]) && std::ranges::count(features, names[column]) == 0;
  });
  const auto has = [&](const char* wanted) { return std::ranges::count(names, wanted, plain_name) > 0; };
  // Beside a better name, beside z, or beside x and more, y is a coordinate.
  if (usual.size() > 1 || (candidates.size() > 2 && has("x")) || has("z"))
    std::erase_if(usual, [&](Index column) { return lower_case(names[column]) == "y"; });
  return usual.size() == 1 ? std::optional(usual.front()) : std::nullopt;
}

std::vector<Index> named_label_columns(const std::vector<std::string>& names,
                                       const std::vector<Index>& candidates, const TableSource& source,
                                       const std::string& source_name) {
  if (source.is_labelled_elsewhere) return existing_columns(names, source.label_names(), source_name);
  const std::string list = source.label_names();
  if (std::vector<Index> listed = listed_columns(names, list, source_name); !listed.empty()) return listed;
  const std::vector<std::string> features =
      source.expected ? source.expected->columns : std::vector<std::string>();
  const bool may_guess =
      list.empty() || !source.with_labels ||
      (source.labels_are_a_hint() && (!source.with_features || (source.expected && features.empty())));
  if (const auto usual = usual_label_column(names, candidates, features); usual && may_guess) return {*usual};
  if (!source.with_features && candidates.size() == 1 && may_guess) return candidates;
  if (!source.with_labels) return existing_columns(names, list, source_name);
  std::vector<std::string> absent = names_in(list, names);
  std::erase_if(absent, [&](const std::string& name) {
    return !name.empty() && find_column(names, name, source_name);
  });
  throw NoLabels(bad_input(
      "{} has {}. Its columns are {}. Name the right one {}.", source_name,
      absent.empty() ? "no column that is plainly the label" : "no column " + excerpt(absent.front()),
      format_list(names, 20), source.with_features ? "with --labels" : "after a colon, as in FILE:NAME"));
}

std::vector<Index> ignored_columns(const std::vector<std::string>& names, const TableSource& source,
                                   const std::string& source_name) {
  if (source.ignore.empty()) return {};
  // A position in the training file says nothing about a file whose columns are found by name.
  const bool skips_numbers =
      !source.ignore_is_given && source.expected && !source.expected->columns.empty() &&
      std::ranges::any_of(names, [](const std::string& name) { return !name.empty(); });
  const auto find = [&](const std::string& name) {
    return skips_numbers && parse_number<Index>(name) ? std::nullopt : find_column(names, name, source_name);
  };
  std::vector<Index> found;
  for (const std::string& name : names_in(source.ignore, names)) {
    if (const auto column = find(name)) {
      found.push_back(*column);
    } else if (source.ignore_is_given || (!source.names_are_hints && !source.expected)) {
      throw bad_input("--ignore names {}, but {} has {}.", excerpt(name), source_name,
                      names.empty() ? "no named columns" : "the columns " + format_list(names));
    }
  }
  return found;
}

std::vector<Index> match_columns(const std::vector<std::string>& names,
                                 const std::vector<std::string>& wanted, const std::string& source_name) {
  std::vector<Index> indices(wanted.size(), -1);
  std::vector<bool> taken(names.size());
  for (const bool exactly : {true, false}) {
    std::unordered_map<std::string, std::vector<Index>> free;  // Columns of one name keep their order.
    for (Index i = std::ssize(names) - 1; i >= 0; --i) {
      if (!taken[i]) free[exactly ? names[i] : plain_name(names[i])].push_back(i);
    }
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      std::vector<Index>& candidates = free[exactly ? wanted[i] : plain_name(wanted[i])];
      if (indices[i] >= 0 || candidates.empty()) continue;
      indices[i] = candidates.back();
      taken[indices[i]] = true;
      candidates.pop_back();
    }
  }
  const std::set<std::string_view> needed(wanted.begin(), wanted.end());
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (taken[i] || !needed.contains(names[i])) continue;
    throw bad_input(
        "{} has more columns named {} than the training data. Rename the wrong one, or drop it with --ignore "
        "and its number.",
        source_name, excerpt(names[i]));
  }
  const auto missing = std::ranges::find(indices, -1);
  if (missing == indices.end()) return indices;
  throw bad_input("{} has no column {}, which the training data has. Its columns are {}.", source_name,
                  excerpt(wanted[missing - indices.begin()]), format_list(names));
}

std::unique_ptr<Table> with_columns(std::unique_ptr<Table> table, const std::vector<std::string>& wanted) {
  if (table->columns.empty() || wanted.empty() || table->columns == wanted) return table;
  return std::make_unique<ChosenColumns>(std::move(table), wanted);
}

}  // namespace codistill
