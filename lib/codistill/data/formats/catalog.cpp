#include <array>

#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/usual_names.hpp"
#include "codistill/data/row_list.hpp"
#include "codistill/storage/files.hpp"

// From the arrays that a file holds to a table.
namespace codistill {
namespace {

using Names = std::vector<std::string>;

/// MATLAB's users keep samples in rows, or along the last dimension; the labels tell which, or else the
/// training set. As stored, the first of those ways has them last.
Orientation put_samples_first(Array& features, Array* labels, const TableSource& source) {
  const Shape x = features.shape;
  if (x.size() < 2 || *std::ranges::min_element(x) <= 0) return Orientation::fixed;
  const Schema trained = source.expected.value_or(Schema());
  bool is_first =
      element_count(x) / x.front() == trained.width &&
      (element_count(x) / x.back() != trained.width || trained.orientation == Orientation::samples_last);
  if (labels != nullptr && labels->shape.size() == 2) {
    const Shape y = labels->shape;
    const Index samples = std::max(y.front() == x.front() || y.front() == x.back() ? y.front() : 0,
                                   y.back() == x.front() || y.back() == x.back() ? y.back() : 0);
    const bool are_labels_first = y.front() == samples && (y.back() != samples || x.front() == samples);
    if (!are_labels_first) labels->reverse_dimensions();
    is_first = x.front() == samples &&
               (x.back() != samples || (trained.orientation == Orientation::fixed
                                            ? are_labels_first
                                            : trained.orientation == Orientation::samples_last));
  }
  if (!is_first) features.reverse_dimensions();
  return is_first ? Orientation::samples_last : Orientation::samples_first;
}

/// One of several variables, of which MATLAB has the samples in rows unless it is a row vector.
std::unique_ptr<Array> open_variable(const ArrayCatalog& catalog, const std::string& name) {
  std::unique_ptr<Array> array = catalog.open(name);
  if (array->is_from_matlab && !array->shape.empty() && array->shape.back() != 1) array->reverse_dimensions();
  return array;
}

/// They keep the names of the option's list, also where another split stands for it.
NamedArrays open_all(const ArrayCatalog& catalog, const Names& chosen, const std::string& list) {
  const Names given = names_in(list, catalog.has);
  NamedArrays arrays;
  for (const std::string& name : chosen)
    arrays.push_back({file_name(given.size() == chosen.size() ? given[arrays.size()] : name),
                      open_variable(catalog, name)});
  return arrays;
}

void name_unread_arrays(const ArrayCatalog& catalog, const ArrayChoice& choice, const TableSource& source,
                        Table& table) {
  Names unread = catalog.names();
  for (const Frame& frame : catalog.frames()) unread.push_back(frame.name);
  std::erase_if(unread, [&](const std::string& name) {
    const auto lists = [&](const Names* names) {
      return std::ranges::count(*names, name.starts_with('/') ? name : "/" + name) +
                 std::ranges::count(*names, name) >
             0;
    };
    return std::ranges::any_of(std::array{&choice.features, &choice.labels, &choice.weights, &choice.kept,
                                          &choice.of_other_splits},
                               lists) ||
           (choice.has_test_split && NameSense(name).split == NameSense::test &&
            NameSense(name).role != NameSense::other);
  });
  if (!unread.empty())
    table.skipped.push_back(fmt::format("{}: not reading {}.", catalog.source_name, format_list(unread, 6)));
  const auto better =
      std::ranges::find_if(unread, [](const std::string& name) { return is_usual_label_name(name); });
  if (choice.labels == Names{"y"} && source.labels.empty() && better != unread.end()) {
    table.warnings.emplace_back(
        fmt::format("{}: y is read as the labels, although there is {} too. Choose with --labels.",
                    catalog.source_name, excerpt(*better)),
        Objection::columns);
  }
  const auto weights = std::ranges::find_if(unread, is_named_as_weights);
  if (weights == unread.end() || !source.sample_weights.empty() || source.expected) return;
  table.warnings.emplace_back(
      fmt::format("{} has {}, but the rows are not weighted. To use it, pass --sample-weights {}.",
                  catalog.source_name, *weights, *weights),
      Objection::weights);
}

void report_choice(const ArrayCatalog& catalog, const ArrayChoice& choice, const TableSource& source,
                   Table& table) {
  table.has_test_split = choice.has_test_split;
  table.validation_split = choice.validation_split;
  Names read = choice.features;
  if (table.label_width > 0) std::ranges::copy(choice.labels, std::back_inserter(read));
  if (read != Names{"x"} && read != Names{"x", "y"})
    table.notes.push_back(fmt::format("{}: reading {}.", catalog.source_name, format_list(read)));
  if (source.split == Split::training && source.with_labels)
    name_unread_arrays(catalog, choice, source, table);
  if (choice.skipped.empty()) return;
  table.warnings.emplace_back(
      fmt::format("{} has the test part {}, but {} is evaluated, which may be the training rows. Save the "
                  "test part in a file of its own.",
                  catalog.source_name, choice.skipped, choice.features.front()),
      Objection::training_rows);
}

std::unique_ptr<Table> table_of_choice(const ArrayCatalog& catalog, const TableSource& source) {
  const ArrayChoice choice = choose_arrays(catalog, source);
  const auto both = std::ranges::find_first_of(choice.features, choice.labels);
  if (choice.features.size() > 1 && source.with_labels && both != choice.features.end())
    throw bad_input("--features names {}, which holds the labels. Take it out of the list.", excerpt(*both));
  TableArrays arrays;
  const bool is_one = choice.features.size() == 1;
  arrays.features = is_one ? catalog.open(choice.features.front())
                           : joined_features(open_all(catalog, choice.features, source.features),
                                             catalog.source_name, source);
  const bool is_from_matlab = arrays.features->is_from_matlab;
  if (is_one && choice.labels.size() == 1 && (source.with_labels || is_from_matlab)) {
    arrays.labels = catalog.open(choice.labels.front());
  } else if (source.with_labels) {
    arrays.labels = joined_labels(open_all(catalog, choice.labels, source.labels), catalog.source_name);
  }
  const Shape stored = arrays.features->shape;
  const Orientation orientation =
      is_from_matlab ? put_samples_first(*arrays.features,
                                         choice.labels.size() == 1 ? arrays.labels.get() : nullptr, source)
                     : Orientation::fixed;
  if (!source.with_labels) arrays.labels.reset();
  if (!choice.weights.empty()) arrays.weights = open_variable(catalog, choice.weights.front());
  arrays.kept = open_all(catalog, choice.kept, source.keep_columns);
  std::unique_ptr<Table> table = table_of_arrays(std::move(arrays), source);
  table->orientation = orientation;
  if (!table->label_columns.empty()) table->label_column = source.labels;
  report_choice(catalog, choice, source, *table);
  if (is_one && stored.size() > 1 && stored.front() == stored.back() && stored.front() > 1 &&
      (is_from_matlab || stored.size() == 2)) {
    table->notes.push_back(fmt::format(
        "{} is as long in its first dimension as in its last. The samples are taken to lie along the {}.",
        table->features_source, orientation == Orientation::samples_last ? "last" : "first"));
  }
  return table;
}

/// For each group, its arrays as columns, if all that are as long as the labels have one value in each row.
std::vector<Frame> groups_of_variables(const ArrayCatalog& catalog, const TableSource& source) {
  std::map<std::string, Names> groups;
  for (const std::string& name : catalog.names())
    groups[name.substr(0, name.size() - file_name(name).size())].push_back(name);
  const Names trained = source.expected ? source.expected->columns : Names();
  std::vector<Frame> frames;
  for (const auto& [group, members] : groups) {
    Names names;
    for (const std::string& member : members) names.push_back(file_name(member));
    std::vector<Index> known = trained.empty()
                                   ? listed_columns(names, source.labels, catalog.source_name)
                                   : existing_columns(names, trained.front(), catalog.source_name);
    if (const auto usual = usual_label_column(names, all_rows(std::ssize(names)), {});
        usual && known.empty() && trained.empty())
      known = {*usual};
    if (known.empty() && !source.with_features && names.size() == 1) known = {0};
    if (known.empty() || catalog.is_coordinate(members[known.front()])) continue;
    const Shape rows = open_variable(catalog, members[known.front()])->shape;
    std::vector<Variable> variables;
    Index columns = 0, others = 0;
    for (std::size_t i = 0; i < names.size() && !rows.empty(); ++i) {
      Shape shape;
      const std::string& member = members[i];
      failure_of([&] { shape = open_variable(catalog, member)->shape; });  // Opening it again will tell why.
      const bool is_long = !shape.empty() && shape[0] == rows[0];
      const bool is_index = !is_long || catalog.is_coordinate(members[i]);
      if (!is_index) ++(element_count(shape) == shape[0] ? columns : others);
      variables.push_back(
          {names[i], [&catalog, name = members[i]] { return open_variable(catalog, name); }, is_index});
    }
    if (!source.with_features || !trained.empty() || (columns > 2 && others == 0))
      frames.push_back({group, [variables] { return variables; }});
  }
  return frames;
}

/// Whether the features are whole arrays, which --features or a usual name gives.
bool has_feature_arrays(const ArrayCatalog& catalog, const TableSource& source) {
  const Names trained = source.expected ? source.expected->columns : Names();
  if (!source.with_features ||
      (source.features.empty() && trained.size() > 1 && std::ranges::all_of(trained, catalog.has)))
    return false;
  TableSource features_alone = source;
  features_alone.with_labels = false;
  features_alone.keep_columns.clear();
  return !failure_of([&] { choose_arrays(catalog, features_alone); });
}

std::unique_ptr<Table> table_of_frames(std::vector<Frame> frames, const std::string& source_name,
                                       TableSource source) {
  const auto names_of = [](const std::vector<Frame>& some) {
    Names names;
    for (const Frame& frame : some) names.push_back(frame.name.empty() ? "/" : frame.name);
    return names;
  };
  const auto is_named = [&](const Frame& frame) {
    return !frame.name.empty() && (frame.name == source.features || "/" + frame.name == source.features);
  };
  const bool has_named = std::ranges::any_of(frames, is_named);
  std::map<NameSense::NamedSplit, std::vector<Frame>> splits;
  for (const Frame& frame : frames) splits[NameSense(frame.name).split].push_back(frame);
  const std::vector<NameSense::NamedSplit> order = splits_for(source.split);
  const NameSense::NamedSplit split =
      *std::ranges::find_if(order, [&](auto one) { return splits.contains(one); });
  std::vector<Frame> chosen = splits[split];
  if (has_named &&
      (source.split == Split::training || source.features_are_given || split <= NameSense::training))
    chosen = {*std::ranges::find_if(frames, is_named)};
  if (chosen.size() > 1)
    throw bad_input("{} holds the tables {}. Name the right one with --features.", source_name,
                    format_list(names_of(chosen)));
  if (has_named) source.features.clear();
  const std::string name = chosen.front().name;
  std::unique_ptr<Table> table = table_of_variables(
      chosen.front().variables(), name.empty() ? source_name : source_name + ":/" + name, source);
  const bool has_training_split = splits.contains(NameSense::training) || splits.contains(NameSense::unsaid);
  table->has_test_split = has_training_split && splits.contains(NameSense::test);
  if (has_training_split && splits.contains(NameSense::validation))
    table->validation_split = splits[NameSense::validation].front().name;
  std::erase_if(frames, [&](const Frame& frame) { return frame.name == name; });
  if (!frames.empty())
    table->notes.push_back(fmt::format("{}: reading {}, and not {}.", source_name, names_of(chosen).front(),
                                       format_list(names_of(frames), 4)));
  return table;
}

}  // namespace

std::unique_ptr<Table> table_of_catalog(const ArrayCatalog& catalog, const TableSource& source) {
  if (source.inputs.size() > 1 || has_feature_arrays(catalog, source))
    return table_of_choice(catalog, source);
  std::vector<Frame> frames = catalog.frames();
  if (frames.empty() && (source.features.empty() || source.names_are_hints))
    frames = groups_of_variables(catalog, source);
  if (frames.empty() && !source.with_features)
    throw bad_input("{} holds {}. Name the right one after a colon, as in FILE:NAME.", catalog.source_name,
                    format_list(catalog.names()));
  // Without either, choosing arrays says what is missing.
  return frames.empty() ? table_of_choice(catalog, source)
                        : table_of_frames(std::move(frames), catalog.source_name, source);
}

}  // namespace codistill
