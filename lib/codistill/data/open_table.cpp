#include "codistill/data/open_table.hpp"

#include <fcntl.h>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/csv/table.hpp"
#include "codistill/data/formats/data_files.hpp"
#include "codistill/data/formats/hdf5/table.hpp"
#include "codistill/data/formats/raw/raw_array.hpp"
#include "codistill/data/formats/tokens/table.hpp"
#include "codistill/data/formats/usual_names.hpp"
#include "codistill/data/model_inputs.hpp"
#include "codistill/data/spellings.hpp"
#include "codistill/data/units.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

std::unique_ptr<Table> in_expected_units(std::unique_ptr<Table> table, const Schema& expected) {
  if (table->units.empty() && table->label_units.empty()) return table;
  return in_units_of(with_columns(std::move(table), expected.columns), expected);
}

class Opener {
 public:
  Opener(TableSource source, Scratch& scratch, int archives_entered = 0)
      : source_(std::move(source)), scratch_(scratch), archives_entered_(archives_entered) {}

  std::unique_ptr<Table> open() {
    const Location top(source_.path);
    if (const auto found = status_of_data(source_.path))
      return found->is_folder ? open_folder(top) : open_file(top);
    return open_files(files_matching(source_.path), top.url());
  }

 private:
  std::unique_ptr<Table> open_folder(const Location& folder) {
    const DataFiles files = data_files_in(folder);
    if (const auto idx = choose_idx_files(files, source_.split, folder.url())) {
      auto images = open_idx_file(idx->images);
      auto table = finish(table_of_arrays(
          {std::move(images), source_.with_labels ? open_idx_file(idx->labels) : nullptr}, source_));
      table->has_test_split = idx->has_test_split;
      if (idx->has_test_split && source_.split != Split::training)
        table->notes.push_back(fmt::format("{}: reading {}.", folder.url(), idx->images.name()));
      return table;
    }
    return open_files(files, folder.url());
  }

  std::unique_ptr<Table> open_files(DataFiles files, const std::string& source_name) {
    const auto is_npy = [](const DataFile& file) { return kind_by_name(file.name) == FileKind::npy; };
    if (std::ranges::all_of(files, is_npy)) return open_npy_files(files, source_name);

    const KeptSplit kept = keep_split(files, source_.split);
    std::vector<std::unique_ptr<Table>> shards;
    Opener opener(source_, scratch_, archives_entered_);
    std::vector<std::string> empty;
    for (const DataFile& file : files) {
      try {
        shards.push_back(opener.open_file(file.location));
      } catch (const NoRows&) {
        empty.push_back(file.name);
        if (empty.size() == files.size()) throw;
        continue;
      }
      shards.back()->close();
      if (opener.source_.expected)
        shards.back() = in_expected_units(std::move(shards.back()), *opener.source_.expected);
      if (!opener.source_.expected) opener.source_.expected = *shards.front();
      heartbeat();
    }
    std::unique_ptr<Table> table = joined_shards(std::move(shards), source_name);
    if (!empty.empty())
      table->notes.push_back(
          fmt::format("{}: passing over {}, with no rows.", source_name, format_list(empty, 4)));
    kept.report(*table, files, source_name);
    return finish(std::move(table));
  }

  std::unique_ptr<Table> open_file(const Location& file) {
    const std::string url = file.url();
    // An archive on a server is read in place, so that only the members that are needed travel.
    FileKind kind = kind_by_name(file.name());
    const std::string path = kind == FileKind::zip && !file.local_path() ? "" : local(file);
    if (!path.empty()) kind = kind_by_content(path, url);
    if (kind == FileKind::hdf5) return finish(open_hdf5_table(path, url, source_));
    if (kind == FileKind::npy) return open_one_npy(file);
    if (kind == FileKind::text) return finish(open_text(path, url));
    if (++archives_entered_ > 2) throw bad_input("{} lies too deep in archives. Unpack them first.", url);
    auto table = open_folder(file.as_archive());
    --archives_entered_;
    return table;
  }

  std::unique_ptr<Table> open_text(const std::string& path, const std::string& url) {
    const std::string key =
        fmt::format("rows of {}\n{}\n{}\n{}\n{} {} {} {} {}", url, source_.labels, source_.ignore,
                    source_.keep_columns, source_.with_labels, source_.with_features, source_.reads_weights(),
                    source_.expected.has_value(), static_cast<int>(source_.task));
    const std::string copy = scratch_.file(key, [&](const std::string& to) {
      const std::string info = serialized(convert_csv(path, url, source_, to));
      OpenFile(to + ".info", O_WRONLY | O_CREAT | O_EXCL).write(info);
    });
    return open_converted_csv(deserialized<TableInfo>(read_file(copy + ".info").value()), copy);
  }

  /// One array is the features, unless labels are all that is wanted.
  std::unique_ptr<Table> open_one_npy(const Location& file) {
    auto array = open_npy(local(file), file.url());
    if (!source_.with_features) return finish(table_of_arrays({nullptr, std::move(array)}, source_));
    for (const auto& [option, value] :
         {std::pair("--labels", source_.with_labels && !source_.labels_are_a_hint() ? source_.labels : ""),
          {"--sample-weights", source_.reads_weights() ? source_.sample_weights : ""},
          {"--keep-columns", source_.keeps_what_it_has ? "" : source_.keep_columns}}) {
      if (!value.empty())
        throw bad_input("{} is {}, but {} holds one array{}.", option, excerpt(value), file.url(),
                        option[2] == 'k' ? "" : ", so it must name a .npy file or another");
    }
    if (!source_.with_labels) return finish(table_of_arrays({std::move(array), nullptr}, source_));
    if (const auto labels = labels_beside(file)) {
      auto table = table_of_arrays({std::move(array), open_npy(local(*labels), labels->url())}, source_);
      table->notes.push_back(fmt::format("{}: the labels are {}.", file.url(), labels->url()));
      return finish(std::move(table));
    }
    throw NoLabels(bad_input(
        "{} holds one array, so the labels need a file of their own. Name the two like x_train.npy and "
        "y_train.npy, or x_test.npy and y_test.npy; or, for the training set, pass --labels FILE.npy.",
        file.url()));
  }

  std::unique_ptr<Table> open_npy_files(const DataFiles& files, const std::string& source_name) {
    std::map<std::string, const Location*> arrays;
    std::vector<std::string> names;
    for (const DataFile& file : files) {
      names.push_back(file.name.substr(0, file.name.rfind('.')));
      arrays[names.back()] = &file.location;
    }
    const auto open = [&](const std::string& name) {
      return open_npy(local(*arrays.at(name)), arrays.at(name)->url());
    };
    return finish(
        table_of_catalog({source_name, [&](const std::string& name) { return arrays.contains(name); },
                          [&] { return names; }, [](const std::string& name) { return name; }, open},
                         source_));
  }

  std::unique_ptr<Array> open_idx_file(const Location& file) {
    const std::string path = local(file);
    auto array = open_idx(path, file.url());
    if (!array->is_sequential || !source_.in_any_order) return array;
    return open_idx(scratch_.gunzipped(path, file.url()), file.url());
  }

  std::string local(const Location& file) {
    if (const auto path = file.local_path()) local_files_.push_back(*path);
    return scratch_.local_path(file);
  }

  std::unique_ptr<Table> finish(std::unique_ptr<Table> table) {
    table->files.insert(table->files.end(), local_files_.begin(), local_files_.end());
    local_files_.clear();
    return table;
  }

  TableSource source_;
  Scratch& scratch_;
  int archives_entered_;
  std::vector<std::string> local_files_;
};

/// The labels or the weights that go with a source's rows.
std::unique_ptr<Table> open_second_file(const NamedFile& file, const TableSource& source, Scratch& scratch) {
  TableSource own{.path = file.url, .split = source.split, .with_features = false, .task = source.task};
  own.encoding = source.encoding;
  if (source.skips_missing_labels()) own.missing_targets = MissingTargets::skip;
  own.names_are_hints = file.names.empty();
  own.labels = file.names.empty() && source.expected ? source.expected->label_column : file.names;
  return Opener(own, scratch).open();
}

std::unique_ptr<Table> open_with_labels_in(const NamedFile& file, TableSource source, Scratch& scratch) {
  std::unique_ptr<Table> labels = open_second_file(file, source, scratch);
  source.labels.clear();
  source.with_labels = source.labels_are_given = false;
  source.is_labelled_elsewhere = true;
  if (source.keep_columns.empty() && !labels->kept_columns.empty()) {
    source.keep_columns = labels->kept_columns.front();
    source.keeps_what_it_has = true;
  }
  std::unique_ptr<Table> features = Opener(source, scratch).open();
  if (source.split != Split::training && features->has_test_split && !labels->has_test_split)
    throw bad_input(
        "{} has a test part, but {} has none. Save the test rows and their labels in files of their own.",
        source.path, file.url);
  std::unique_ptr<Table> table = with_labels_of(std::move(features), std::move(labels));
  if (source.keeps_what_it_has) table->kept_columns.clear();
  return table;
}

/// A file of labels serves the one set that it was named for. Another may have its own beside it.
std::unique_ptr<Table> open_with_labels(TableSource source, Scratch& scratch) {
  const std::optional<NamedFile> file = file_named_by(source.labels);
  if (file && source.with_labels && !source.labels_are_a_hint())
    return open_with_labels_in(*file, source, scratch);
  if (file) source.labels.clear();
  try {
    return Opener(source, scratch).open();
  } catch (const NoLabels&) {
    if (const auto beside = file ? labels_beside(Location(source.path)) : std::nullopt)
      return open_with_labels_in({beside->url(), ""}, source, scratch);
    if (file && !source.may_lack_labels && kind_by_name(source.path) != FileKind::npy) {
      throw NoLabels(
          bad_input("{} has no labels, and {} serves the training set alone. Name the files of this set as "
                    "X_test.csv and y_test.csv are named, or add its labels as a column.",
                    source.path, file->url));
    }
    if (!source.may_lack_labels) throw;
  }
  source.with_labels = false;
  return Opener(source, scratch).open();
}

/// A text file has found its own, where numbers mean the file's columns.
void add_named_categories(Table& table, const TableSource& source) {
  if (table.is_text || source.categorical.empty()) return;
  const std::vector<std::string> names =
      table.columns.empty() ? std::vector<std::string>(table.width) : table.columns;
  for (const Index column : listed_columns(names, source.categorical, table.features_source, "--categorical"))
    table.categories.try_emplace(column);
}

void note_what_is_skipped(Table& table) {
  constexpr Index kMostShown = 5;
  const Index more = std::ssize(table.skipped) - kMostShown;
  if (more > 0) {
    table.skipped.resize(kMostShown);
    table.skipped.push_back(
        fmt::format("{} of that kind {} not shown.", counted(more, "more note"), more == 1 ? "is" : "are"));
  }
  table.add({std::exchange(table.skipped, {})});
}

void report_order_of_columns(Table& table, const Schema& trained) {
  if (table.width != trained.width || table.width == 1 || table.columns.empty() == trained.columns.empty())
    return;
  table.notes.push_back(
      table.columns.empty()
          ? fmt::format("{} has no names for its columns, so they are taken to be {}, in that order.",
                        table.features_source, format_list(trained.columns, 8))
          : fmt::format(
                "{}: the training data has no names for its columns, so the features are {}, in that order.",
                table.features_source, format_list(table.columns, 8)));
}

}  // namespace

std::unique_ptr<Table> open_table(const TableSource& source, Scratch& scratch) {
  if (source.tokens) return open_tokens(source, scratch);
  const std::optional<NamedFile> weights = file_named_by(source.sample_weights);
  TableSource rows = source;
  if (weights) rows.sample_weights.clear();
  std::unique_ptr<Table> table = open_with_labels(rows, scratch);
  if (weights && source.reads_weights())
    table = with_weights_of(
        std::move(table),
        open_second_file(*weights, {.split = Split::training, .task = TaskKind::regress}, scratch));
  table = with_sorted_texts(std::move(table), !source.keeps_spellings);
  table->skips_missing_labels =
      (table->skips_missing_labels && !source.missing_targets) || source.skips_missing_labels();
  if (source.inputs.size() > 1) table = as_model_inputs(std::move(table), source);
  note_what_is_skipped(*table);
  if (source.expected) {
    // Rounding harms training, and a few rows to predict may well be close together.
    std::erase_if(table->warnings, [](const Warning& one) { return one.objection == Objection::rounding; });
    report_order_of_columns(*table, *source.expected);
    return in_units_of(with_columns(std::move(table), source.expected->columns), *source.expected);
  }
  if (!source.ignore.empty() && !table->is_text && table->columns.empty() && !source.names_are_hints)
    throw bad_input("--ignore drops named columns, but {} has none.", table->features_source);
  add_named_categories(*table, source);
  return table;
}

}  // namespace codistill
