#include "codistill/data/pack.hpp"

#include <fcntl.h>

#include <cmath>
#include <numeric>

#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/data/formats/hdf5/packed.hpp"
#include "codistill/data/host_rows.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/open_table.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

using Texts = std::vector<std::string>;

Texts label_names_of(const Table& table) {
  Texts names;
  for (const auto& [number, name] : table.label_names) names.push_back(name);
  return names;
}

Index longest_of(const Texts& texts) {
  std::size_t longest = 1;
  for (const std::string& text : texts) longest = std::max(longest, text.size());
  return static_cast<Index>(longest);
}

/// One split of the data set, on its way into a group of the file.
class SplitWriter {
 public:
  SplitWriter(Table& table, std::string group)
      : table_(table),
        group_(std::move(group)),
        categories_(table.categories.empty() ? "" : json_text(table.categories)),
        longest_kept_(table.kept_columns.size(), 1) {
    bool are_whole = true;
    bool are_bits = true;
    scan_labels(table, [&](Range, std::span<const double> labels) {
      for (const double label : labels) {
        are_whole = are_whole && label == std::trunc(label) && std::abs(label) < 0x1p53;
        are_bits = are_bits && (label == 0 || label == 1);
      }
    });
    for_each_kept([&](Range, std::size_t column, const Texts& cells) {
      longest_kept_[column] = std::max(longest_kept_[column], longest_of(cells));
    });
    if (are_whole) label_type_ = are_bits && table.label_width > 1 ? hdf5::Type::uint8 : hdf5::Type::int64;
  }

  Index bytes() const {
    const Texts names = label_names_of(table_);
    const Index beside =
        (table_.has_weights ? 8 : 0) + std::reduce(longest_kept_.begin(), longest_kept_.end());
    return table_.rows * (table_.feature_bytes() + table_.label_width * size_of(label_type_) + beside) +
           std::ssize(categories_) + std::ssize(json_text(table_.units)) +
           (1 << 10) * std::ssize(longest_kept_) + table_.label_width * longest_of(table_.label_columns) +
           std::ssize(names) * (longest_of(names) + 8) + table_.width * longest_of(table_.columns);
  }

  void write(const hdf5::File& file) const {
    write_features(file);
    Shape shape{table_.rows};
    if (table_.label_width > 1) shape.push_back(table_.label_width);
    const hdf5::Dataset y = file.create_dataset(group_ + "y", label_type_, shape);
    write_units(y, table_.label_units);
    scan_labels(table_, [&](Range rows, std::span<const double> labels) {
      y.write({rows.first * table_.label_width, std::ssize(labels)}, hdf5::Type::float64, labels.data());
    });
    if (table_.has_weights) write_weights(file);
    write_kept(file);
    if (group_.empty()) write_texts(file, packed::kColumns, table_.columns);
    if (group_.empty()) write_texts(file, packed::kLabelColumns, table_.label_columns);
    write_texts(file, group_ + packed::kClasses, label_names_of(table_));
    if (table_.has_text_labels || table_.label_names.empty()) return;
    std::vector<double> numbers;
    for (const auto& [number, name] : table_.label_names) numbers.push_back(number);
    file.create_dataset(group_ + packed::kClassNumbers, hdf5::Type::int64, {std::ssize(numbers)})
        .write({0, std::ssize(numbers)}, hdf5::Type::float64, numbers.data());
  }

 private:
  /// visit(rows, column, cells)
  template <class Visit>
  void for_each_kept(Visit visit) const {
    const std::size_t columns = table_.kept_columns.size();
    for (const Range rows : Range{0, columns > 0 ? table_.rows : 0}.blocks(4096)) {
      const Texts all = table_.read_kept(rows);
      for (std::size_t column = 0; column < columns; ++column)
        visit(rows, column, column_of(all, column, columns));
    }
  }

  void write_kept(const hdf5::File& file) const {
    std::vector<hdf5::Dataset> datasets;
    datasets.reserve(table_.kept_columns.size());
    for (const std::string& name : table_.kept_columns)
      datasets.push_back(file.create_texts(group_ + packed::kKeptGroup + percent_encoded(name), table_.rows,
                                           longest_kept_[datasets.size()]));
    for_each_kept([&](Range rows, std::size_t column, const Texts& cells) {
      datasets[column].write_texts(rows.first, cells);
    });
  }

  void write_weights(const hdf5::File& file) const {
    const hdf5::Dataset stored = file.create_dataset(packed::kWeights, hdf5::Type::float64, {table_.rows});
    for (const Range rows : Range{0, table_.rows}.blocks(1 << 16))
      stored.write(rows, hdf5::Type::float64, checked_weights(table_, rows).data());
  }

  void write_features(const hdf5::File& file) const {
    const Index most = std::clamp<Index>(hdf5::kPieceBytes / table_.feature_bytes(), 1, table_.rows);
    HostRows buffer({table_.width, table_.holds_bytes}, {TaskKind::regress}, most);
    buffer.allocate();
    const Destination values = buffer.features_at(0);
    const hdf5::Dataset x = file.create_dataset(group_ + "x", type_of(values), {table_.rows, table_.width});
    if (!categories_.empty()) x.set_attribute(packed::kCategories, categories_);
    write_units(x, table_.units);
    for (const Range rows : Range{0, table_.rows}.blocks(most)) {
      const Range elements{rows.first * table_.width, rows.count * table_.width};
      table_.read_features(rows, values);
      if (!table_.holds_bytes)
        require_finite(std::span<const float>(std::get<float*>(values), elements.count), rows, table_);
      x.write(elements, type_of(values), buffer.memory.get());
    }
  }

  static void write_units(const hdf5::Dataset& values, const Units& units) {
    if (!units.empty()) values.set_attribute(packed::kUnits, json_text(units));
  }

  static void write_texts(const hdf5::File& file, const std::string& name, const Texts& texts) {
    if (!texts.empty()) file.create_texts(name, std::ssize(texts), longest_of(texts)).write_texts(0, texts);
  }

  Table& table_;
  std::string group_;
  std::string categories_;
  std::vector<Index> longest_kept_;
  hdf5::Type label_type_ = hdf5::Type::float64;
};

void write_packed(const std::vector<SplitWriter>& writers, const Schema& schema, TaskKind task,
                  const OutputFile& output) {
  Index bytes = (16 << 10) + std::ssize(arrays_to_json(schema.arrays));
  for (const SplitWriter& writer : writers) bytes += writer.bytes();
  const bool is_plain = schema.categories.empty() && !schema.imputes && !schema.has_weights;
  write_packed_file(output, bytes, is_plain ? 1 : packed::kNewestVersion, [&](const hdf5::File& file) {
    if (schema.imputes) file.set_attribute(packed::kMissing, "impute");
    if (schema.skips_missing_labels) file.set_attribute(packed::kMissingTargets, "skip");
    if (!schema.arrays.empty()) file.set_attribute(packed::kArrays, arrays_to_json(schema.arrays));
    file.set_attribute(packed::kSampleShape, format_shape(schema.sample_shape()));
    if (!schema.label_nd_shape.empty())
      file.set_attribute(packed::kLabelShape, format_shape(schema.label_nd_shape));
    if (task != TaskKind::automatic) file.set_attribute(packed::kTask, name_of(task));
    if (!schema.label_column.empty()) file.set_attribute(packed::kLabelColumn, schema.label_column);
    for (const SplitWriter& writer : writers) writer.write(file);
  });
}

CommandResult describe_packed(const Table& table, const Table* test, const std::string& path) {
  const char* type = table.holds_bytes ? "uint8" : "float32";
  const Texts classes = label_names_of(table);
  const Index bytes = file_size(path);
  const Json json{{"output", path},           {"bytes", bytes},
                  {"rows", table.rows},       {"test_rows", test != nullptr ? test->rows : 0},
                  {"features", table.width},  {"type", type},
                  {"columns", table.columns}, {"label_column", table.label_column},
                  {"classes", classes}};
  return {fmt::format("Wrote {} ({}): {}{} of {} as {}{}.", printable(path),
                      format_bytes(static_cast<double>(bytes)), counted(table.rows, "row"),
                      test != nullptr ? " and " + counted(test->rows, "test row") : "",
                      counted(table.width, "feature"), type,
                      classes.empty() ? "" : "; the classes are " + printable(format_list(classes))),
          json_text(json, 2)};
}

}  // namespace

CommandResult pack_data_set(TableSource source, const std::string& output, const Console& console) {
  Scratch scratch;
  { const OutputFile refuses_a_bad_name_before_the_work(output, {source.path}); }
  const std::unique_ptr<Table> training = open_table(source, scratch);
  std::vector<SplitWriter> writers{{*training, ""}};
  std::vector<std::string> inputs = training->files;
  std::map<Split, std::unique_ptr<Table>> others;
  source.expected = *training;
  source.may_lack_labels = true;
  for (const Split split : {Split::test, Split::validation}) {
    if (split == Split::test ? !training->has_test_split : training->validation_split.empty()) continue;
    source.split = split;
    std::unique_ptr<Table> other = open_table(source, scratch);
    inputs.insert(inputs.end(), other->files.begin(), other->files.end());
    if (other->label_width == 0) {
      training->notes.push_back(
          fmt::format("{} has no labels, so it is not packed.", other->features_source));
      continue;
    }
    require_alike(*other, other->features_source, *training, training->features_source);
    add_warnings(training->warnings, other->warnings);
    writers.emplace_back(*other, split == Split::test ? packed::kTestGroup : packed::kValidationGroup);
    others[split] = std::move(other);
  }
  // Labels that fit neither task, or that only a model can tell from masks, are packed without one.
  TaskKind task = source.task == TaskKind::automatic ? training->packed_task : source.task;
  if (task == TaskKind::automatic) {
    failure_of([&] { task = infer_task(*training); });
    if (task == TaskKind::regress && look_like_masks(*training, kUsualIgnoreIndex))
      task = TaskKind::automatic;
  }
  require_accepted(training->warnings, source.accept);
  write_packed(writers, *training, task, OutputFile(output, inputs));
  for (const std::string& note : training->notes) console.info("{}", note);
  print_warnings(ClassList{label_names_of(*training), {}}.warnings(), console);
  print_warnings(training->warnings, console);
  return describe_packed(*training, others[Split::test].get(), output);
}

}  // namespace codistill
