#include "codistill/data/formats/hdf5/frames.hpp"

#include <utf8proc.h>

#include <array>
#include <charconv>
#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/data/formats/text_decoder.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/data/units.hpp"
#include "codistill/storage/hdf5_records.hpp"

namespace codistill {
namespace {

using Names = std::vector<std::string>;

/// The fields of a compound dataset that are read together.
struct SharedRecords {
  hdf5::Records& get() {
    if (!records)
      records.emplace(hdf5::File::open(path, ExitCode::bad_input, shown_as).dataset(name))
          .choose(fields, limits::kLabelBytes);
    return *records;
  }

  std::string path, shown_as, name;
  std::vector<FileStamp> stamps = {};
  std::vector<Index> fields = {};
  std::optional<hdf5::Records> records = {};
};

class FieldArray final : public Array {
 public:
  FieldArray(std::shared_ptr<SharedRecords> source, const hdf5::Records& records, Index number)
      : source_(std::move(source)), number_(number) {
    const hdf5::Records::Field& field = records.fields()[number];
    source_name = fmt::format("{} field {}", records.source(), excerpt(field.name));
    shape = field.shape;
    shape.insert(shape.begin(), records.shape()[0]);
    describe_values(*this, field.stored, field.enum_names);
    is_compressed = records.needs_whole_chunks();
    if (source_->fields.empty()) {
      warnings = warnings_of_unwritten_rows(records);
      source_->stamps = stamps_of(records, source_->path, source_->shown_as);
    }
    if (std::ranges::count(source_->fields, number) == 0) source_->fields.push_back(number);
    source_->records.reset();
  }

  void read(Range rows, Destination to) override {
    read_unchanged(source_->stamps, [&] {
      std::visit([&](auto* out) { source_->get().read_field(number_, rows, out); }, to);
    });
  }
  std::vector<std::string> read_texts(Range rows) override {
    return read_unchanged(source_->stamps, [&] { return source_->get().read_field_texts(number_, rows); });
  }
  void close() override { source_->records.reset(); }

 private:
  std::shared_ptr<SharedRecords> source_;
  Index number_;
};

std::vector<Variable> fields_of(const hdf5::File& file, const std::string& path, const std::string& name) {
  const auto records = std::make_shared<hdf5::Records>(file.dataset(name));
  if (records->shape().size() != 1)
    throw bad_input("{} has the shape {}, but a table of records has one dimension.", records->source(),
                    format_shape(records->shape()));
  const auto new_source = [&] {
    return std::make_shared<SharedRecords>(SharedRecords{path, file.source(), name});
  };
  const std::shared_ptr<SharedRecords> of_columns = new_source();
  std::vector<Variable> variables;
  for (Index number = 0; const hdf5::Records::Field& field : records->fields()) {
    // Or reading the labels would read the images too.
    const auto source = element_count(field.shape) > 16 ? new_source() : of_columns;
    variables.push_back(
        {TextDecoder(records->source(), "").decode(field.name),
         [source, records, own = number++] { return std::make_unique<FieldArray>(source, *records, own); }});
  }
  return variables;
}

/// Dates or durations, which pandas stores as integers. The lowest of all stands for NaT.
class TimeArray final : public Array {
 public:
  TimeArray(std::unique_ptr<Array> counts, const std::string& unit)
      : Array(*counts), counts_(std::move(counts)) {
    units = {{0, unit}};
    holds_integers = false;
    has_fill_values = true;
  }

  void read(Range rows, Destination to) override {
    counts_->read(rows, to);
    const auto mark_missing = [&]<class T>(T* out) {
      if constexpr (std::is_floating_point_v<T>)
        std::replace(out, out + rows.count * width(), T{-0x1p63F}, T{NAN});
    };
    std::visit(mark_missing, to);
  }
  void close() override { counts_->close(); }

 private:
  std::unique_ptr<Array> counts_;
};

std::unique_ptr<Array> of_numpy_type(std::unique_ptr<Array> block, const std::string& type) {
  const std::string unit = unit_of_numpy_type(type);
  return unit.empty() ? std::move(block) : std::make_unique<TimeArray>(std::move(block), unit);
}

/// Python's raw-unicode-escape: Latin-1, with escapes for other letters.
std::string unescaped(std::string_view text) {
  std::string utf8;
  for (std::size_t at = 0; at < text.size(); ++at) {
    utf8proc_int32_t letter = static_cast<unsigned char>(text[at]);
    const std::size_t digits = text.substr(at, 2) == "\\u" ? 4 : text.substr(at, 2) == "\\U" ? 8 : 0;
    if (digits > 0 && at + 2 + digits <= text.size()) {
      std::from_chars(&text[at + 2], text.data() + at + 2 + digits, letter, 16);
      at += 1 + digits;
    }
    std::array<utf8proc_uint8_t, 4> bytes{};
    utf8.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(letter, bytes.data()));
  }
  return utf8;
}

/// The texts and numbers in a pickle of protocol 0, in which pandas keeps lists of names. Nothing in it is
/// run.
Names pickled_names(const std::string& pickle) {
  Names names;
  for (const std::string& line : split(pickle, '\n')) {
    const std::size_t at = line.find_first_not_of("(lta");
    if (at == std::string::npos) continue;
    const std::string text = line.substr(at + 1);
    if (line[at] == 'V' || line[at] == 'I') names.push_back(unescaped(text));
    if (line[at] == 'L') names.push_back(text.substr(0, text.find('L')));
    if (line[at] == 'F') names.push_back(fmt::format("{}", parse_number<double>(text).value_or(NAN)));
    // The name of a class: a date, say, which only Python can rebuild.
    if (line[at] == 'c') return {};
  }
  return names;
}

/// The columns of one block, whose array is opened with the first of them.
void add_columns(const Names& names, const std::function<std::unique_ptr<Array>()>& open_block,
                 const std::string& source_name, std::vector<Variable>& variables) {
  const auto columns = std::make_shared<ColumnOpener>();
  for (Index column = 0; column < std::ssize(names); ++column) {
    const std::string where = fmt::format("{} column {}", source_name, excerpt(names[column]));
    variables.push_back({names[column], [columns, open_block, column, where] {
                           if (!*columns) *columns = columns_of(open_block());
                           return (*columns)(column, where);
                         }});
  }
}

/// Blocks group the columns by their types.
void sort_like(std::vector<Variable>& variables, const Names& order) {
  std::map<std::string, Index> indices;
  for (const std::string& name : order) indices.emplace(name, indices.size());
  std::ranges::stable_sort(variables, {}, [&](const Variable& variable) {
    return variable.is_index || !indices.contains(variable.name) ? std::ssize(order) : indices[variable.name];
  });
}

Names all_texts(Array& array) {
  if (array.width() != 1 || array.shape[0] > limits::kCsvColumns)
    throw bad_input("{} must be a list of names.", array.source_name);
  Names texts = texts_of(array, {0, array.shape[0]});
  for (std::string& text : texts) text = TextDecoder(array.source_name, "").decode(text);
  return texts;
}

/// The default of to_hdf.
std::vector<Variable> columns_of_fixed_frame(const hdf5::File& file, const std::string& path,
                                             const std::string& group) {
  const std::string source_name = file.object(group).source();
  const auto names_in = [&](const std::string& name) {
    Hdf5Array array(file, path, group + "/" + name);
    return all_texts(array);
  };
  std::vector<Variable> variables;
  for (int block = 0; file.has(fmt::format("{}/block{}_items", group, block)); ++block) {
    const Names names = names_in(fmt::format("block{}_items", block));
    const auto open = [&file, path, source_name, names,
                       values = fmt::format("{}/block{}_values", group, block)] {
      if (file.dataset(values).stored() == hdf5::Stored::other ||
          file.dataset(values).has_attribute("PSEUDOATOM")) {
        throw bad_input(
            "{} keeps {} as a Python pickle. Save it with to_hdf(..., format=\"table\"), or drop that with "
            "--ignore.",
            source_name, format_list(names, 5));
      }
      return of_numpy_type(std::make_unique<Hdf5Array>(file, path, values),
                           file.dataset(values).text("value_type"));
    };
    add_columns(names, open, source_name, variables);
  }
  if (file.has(group + "/axis1"))
    variables.push_back(
        {"index", [&file, path, group] { return std::make_unique<Hdf5Array>(file, path, group + "/axis1"); },
         true});
  sort_like(variables, names_in("axis0"));
  return variables;
}

/// That of format="table". A categorical column holds indices in a table of its own, and -1 for a missing
/// value.
std::vector<Variable> columns_of_table_frame(const hdf5::File& file, const std::string& path,
                                             const std::string& group) {
  const hdf5::Dataset table = file.dataset(group + "/table");
  std::vector<Variable> variables;
  for (const Variable& field : fields_of(file, path, group + "/table")) {
    if (field.name == "index") {
      variables.push_back({field.name, field.open, true});
      continue;
    }
    const Names names = pickled_names(table.text(field.name + "_kind"));
    if (std::ssize(names) != field.open()->width()) {
      throw bad_input(
          "{} has column names that are neither texts nor numbers. Save it again after df.columns = "
          "df.columns.map(str).",
          file.object(group).source());
    }
    const auto open_block = [open = field.open, type = table.text(field.name + "_dtype")] {
      return of_numpy_type(open(), type);
    };
    add_columns(names, open_block, file.object(group).source(), variables);
    if (names.size() != 1 || table.text(field.name + "_meta") != "category") continue;
    variables.back().open = [&file, path, open = variables.back().open,
                             list = fmt::format("{}/meta/{}/meta/table", group, field.name)] {
      std::unique_ptr<Array> codes = open();
      codes->names = {{-1, ""}};
      for (const std::string& name : all_texts(*fields_of(file, path, list).back().open()))
        codes->names.emplace(codes->names.size() - 1, name);
      return codes;
    };
  }
  // The levels of a MultiIndex are stored as columns.
  const Names levels = pickled_names(file.object(group).text("levels"));
  for (Variable& variable : variables)
    variable.is_index = variable.is_index || std::ranges::count(levels, variable.name) > 0;
  Names order = pickled_names(file.object(group).text("non_index_axes"));
  if (!order.empty()) order.erase(order.begin());  // The number of the axis.
  sort_like(variables, order);
  return variables;
}

}  // namespace

std::vector<Frame> take_frames(const hdf5::File& file, const std::string& path,
                               std::vector<std::string>& names) {
  std::vector<Frame> frames;
  for (const std::string& name : Names(names)) {
    if ((!name.ends_with("/axis0") && !name.ends_with("/table")) || !std::ranges::binary_search(names, name))
      continue;
    const std::string group = name.substr(0, name.rfind('/')), type = file.object(group).text("pandas_type");
    if (type != "frame" && type != "frame_table") continue;
    const auto columns_of_frame = type == "frame" ? columns_of_fixed_frame : columns_of_table_frame;
    frames.push_back(
        {group, [&file, path, group, columns_of_frame] { return columns_of_frame(file, path, group); }});
    std::erase_if(names, [&](const std::string& member) { return member.starts_with(group + "/"); });
  }
  std::erase_if(names, [&](const std::string& name) {
    bool has_records = false;
    failure_of([&] { has_records = file.dataset(name).stored() == hdf5::Stored::record; });
    if (has_records) frames.push_back({name, [&file, path, name] { return fields_of(file, path, name); }});
    return has_records;
  });
  return frames;
}

}  // namespace codistill
