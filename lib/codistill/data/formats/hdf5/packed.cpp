#include "codistill/data/formats/hdf5/packed.hpp"

#include <array>

#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/data/formats/text_decoder.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

std::vector<std::string> names_at(const hdf5::File& file, const std::string& name) {
  if (!file.has(name)) return {};
  const hdf5::Dataset dataset = file.dataset(name);
  if (dataset.stored() != hdf5::Stored::text || dataset.shape().size() != 1 ||
      dataset.shape()[0] > limits::kClasses) {
    throw bad_input("{} must be a list of names. Pack the data again.", dataset.source());
  }
  std::vector<std::string> texts = dataset.read_texts({0, dataset.shape()[0]}, limits::kLabelBytes);
  for (std::string& text : texts) text = TextDecoder(dataset.source(), "").decode(text);
  return texts;
}

void read_packed_classes(const hdf5::File& file, const std::string& group, Table& table) {
  const std::vector<std::string> classes = names_at(file, group + packed::kClasses);
  if (file.has(group + packed::kClassNumbers)) {
    std::vector<double> numbers(classes.size());
    file.dataset(group + packed::kClassNumbers)
        .read({0, std::ssize(numbers)}, hdf5::Type::float64, numbers.data());
    for (std::size_t i = 0; i < classes.size(); ++i) table.label_names[numbers[i]] = classes[i];
  } else if (!classes.empty()) {
    table.has_text_labels = true;
    for (const std::string& name : classes) table.label_names.emplace(table.label_names.size(), name);
  }
}

/// Takes "[28, 28]". Files that were packed before shapes were recorded have no such text.
Shape read_shape(const hdf5::Attributes& attributes, const char* name, Index width,
                 const std::string& source_name) {
  const std::string text = hdf5::text_in(attributes, name);
  Shape shape;
  double size = 1;
  for (const SortedJson& extent : SortedJson::parse(text.empty() ? "[]" : text, nullptr, false)) {
    size *= static_cast<double>(shape.emplace_back(extent.is_number_unsigned() ? extent.get<Index>() : 0));
  }
  if (text.empty() || size == static_cast<double>(width)) return shape.size() > 1 ? shape : Shape();
  throw bad_input("{} has {} in each row, but its {} is {}. Pack the data again.", source_name,
                  counted(width, name == packed::kSampleShape ? "feature" : "label"), name, excerpt(text));
}

Categories read_categories(const hdf5::Dataset& x, Index width) {
  const std::string text = x.text(packed::kCategories);
  Categories categories;
  const bool is_read = text.empty() || !failure_of([&] { SortedJson::parse(text).get_to(categories); });
  const auto is_valid = [&](const auto& entry) {
    return entry.first >= 0 && entry.first < width && std::ranges::is_sorted(entry.second);
  };
  if (is_read && std::ranges::all_of(categories, is_valid)) return categories;
  throw bad_input("the {} of {} do not fit it. Pack the data again.", packed::kCategories, x.source());
}

Units read_units(const hdf5::Dataset& values) {
  const std::string text = values.text(packed::kUnits);
  Units units;
  if (text.empty() || !failure_of([&] { SortedJson::parse(text).get_to(units); })) return units;
  throw bad_input("the {} of {} are damaged. Pack the data again.", packed::kUnits, values.source());
}

std::vector<InputArray> read_arrays(const hdf5::Attributes& attributes, const Table& table) {
  const std::string text = hdf5::text_in(attributes, packed::kArrays);
  std::vector<InputArray> arrays;
  if (text.empty() || !failure_of([&] { arrays = arrays_from_json(text, table.width); })) return arrays;
  throw bad_input("the {} of {} do not fit it. Pack the data again.", packed::kArrays, table.features_source);
}

/// The training rows have no group.
std::string group_for(const hdf5::File& file, const TableSource& source) {
  if (source.features_are_given && source.features.ends_with('x')) {
    const std::string name = source.features.substr(source.features.starts_with('/') ? 1 : 0);
    if (file.has(name)) return name.substr(0, name.size() - 1);
  }
  return packed::group_for(source.split, [&](const std::string& group) { return file.has(group + "x"); });
}

TableArrays arrays_of(const hdf5::File& file, const std::string& path, const std::string& group,
                      const TableSource& source) {
  const auto open = [&](const std::string& name) {
    return std::make_unique<Hdf5Array>(file, path, group + name);
  };
  TableArrays arrays{open("x"), source.with_labels ? open("y") : nullptr};
  if (source.split == Split::training && source.with_labels && file.has(packed::kWeights))
    arrays.weights = open(packed::kWeights);
  if (source.reads_weights() && !arrays.weights)
    throw bad_input(
        "--sample-weights is {}, but {} was packed without weights. Pack it again with that option.",
        excerpt(source.sample_weights), file.source());
  const auto is_kept = [&](const std::string& name) {
    return file.has(group + packed::kKeptGroup + percent_encoded(name));
  };
  for (const std::string& name : names_in(source.keep_columns, is_kept)) {
    if (is_kept(name)) arrays.kept.push_back({name, open(packed::kKeptGroup + percent_encoded(name))});
    if (is_kept(name) || source.keeps_what_it_has) continue;
    throw bad_input("--keep-columns names {}, but {} was packed without it. Pack it again with that option.",
                    excerpt(name), file.source());
  }
  return arrays;
}

/// What --ignore names may have been left out by pack already.
std::vector<std::string> chosen_columns(Table& table, const std::string& source_name,
                                        const TableSource& source) {
  std::vector<std::string> kept = table.columns;
  if (const auto listed = existing_columns(kept, source.features, source_name);
      !listed.empty() && !source.expected && source.features != "x") {
    kept.clear();
    for (const Index column : listed_columns(table.columns, source.features, source_name, "--features"))
      kept.push_back(table.columns[column]);
  }
  for (const std::string& name : names_in(source.ignore, table.columns)) {
    const auto column = parse_number<Index>(name) ? std::nullopt : find_column(kept, name, source_name);
    if (column) kept.erase(kept.begin() + *column);
    if (!column && !source.expected)
      table.warnings.emplace_back(
          fmt::format("--ignore names {}, which {} does not have.", excerpt(name), source_name));
  }
  if (kept.empty() && !table.columns.empty()) throw bad_input("--ignore leaves {} no column.", source_name);
  return kept;
}

}  // namespace

std::string packed::group_for(Split split, const std::function<bool(const std::string&)>& has) {
  const std::array groups{kTestGroup, kValidationGroup};
  for (std::size_t i = 0; i < groups.size() && split != Split::training; ++i) {
    if (const char* group = groups.at(split == Split::test ? i : 1 - i); has(group)) return group;
  }
  return "";
}

void write_packed_file(const OutputFile& output, Index bytes, Index version,
                       const std::function<void(const hdf5::File&)>& fill) {
  output.write([&](const OpenFile& partial) {
    partial.reserve(bytes);  // HDF5 does not recover from a full disk, so find out first.
    hdf5::File file = hdf5::File::create(output.temporary(), output.path());
    partial.reserve(bytes);  // Creating it gave the space back.
    file.set_attribute(packed::kVersionAttribute, version);
    fill(file);
    file.close();
  });
}

std::unique_ptr<Table> open_packed(const hdf5::File& file, const hdf5::Attributes& attributes,
                                   const std::string& path, const TableSource& source) {
  if (file.has("tokens"))
    throw bad_input("{} holds packed tokens, which only a language model takes.", file.source());
  const auto* version = std::get_if<Index>(&attributes.at(packed::kVersionAttribute));
  if (version == nullptr || *version > packed::kNewestVersion) {
    throw bad_input("{} has a {} above {}. Use a newer codistill.", file.source(), packed::kVersionAttribute,
                    packed::kNewestVersion);
  }
  const std::string group = group_for(file, source);
  auto table = table_of_arrays(arrays_of(file, path, group, source), source);
  table->has_test_split = file.has(packed::kTestGroup + std::string("x"));
  if (file.has(packed::kValidationGroup + std::string("x")))
    table->validation_split = packed::kValidationGroup;
  if (!group.empty() && !source.features_are_given)
    table->notes.push_back(
        fmt::format("{}: reading its part {}x. The training rows are x.", file.source(), group));
  table->categories = read_categories(file.dataset(group + "x"), table->width);
  table->units = read_units(file.dataset(group + "x"));
  if (source.with_labels) table->label_units = read_units(file.dataset(group + "y"));
  table->imputes =
      table->imputes || (!source.expected && hdf5::text_in(attributes, packed::kMissing) == "impute");
  table->skips_missing_labels = hdf5::text_in(attributes, packed::kMissingTargets) == "skip";
  table->arrays = read_arrays(attributes, *table);
  table->is_packed = true;
  if (source.with_labels) read_packed_classes(file, group, *table);
  table->columns = names_at(file, packed::kColumns);
  if (!table->columns.empty() && std::ssize(table->columns) != table->width) {
    throw bad_input("{} names {}, but has {}. Pack the data again.", file.source(),
                    counted(std::ssize(table->columns), "column"), table->width);
  }
  table->label_column =
      TextDecoder(file.source(), "").decode(hdf5::text_in(attributes, packed::kLabelColumn));
  table->label_columns = names_at(file, packed::kLabelColumns);
  if (std::ssize(table->label_columns) != table->label_width) table->label_columns.clear();
  table->packed_task = task_named(hdf5::text_in(attributes, packed::kTask));
  table->nd_shape = read_shape(attributes, packed::kSampleShape, table->width, table->features_source);
  table->label_nd_shape =
      read_shape(attributes, packed::kLabelShape, table->label_width, table->labels_source);
  const std::string label = lower_case(source.labels);
  if (!label.empty() && label != "y" && label != lower_case(table->label_column) &&
      !source.labels_are_a_hint()) {
    throw bad_input(
        "--labels is {}, but {} was packed with its labels in y. Drop --labels, or pack it again.",
        excerpt(source.labels), file.source());
  }
  if (source.inputs.size() > 1) return table;
  const std::vector<std::string> kept = chosen_columns(*table, file.source(), source);
  return with_columns(std::move(table), kept);
}

}  // namespace codistill
