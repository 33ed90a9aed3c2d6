#include "codistill/data/formats/hdf5/array.hpp"

#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/data/units.hpp"

namespace codistill {
namespace {

void* address_of(Destination values) {
  return std::visit([](void* start) { return start; }, values);
}

/// A variable that is not filled in advance tells HDF5 of none, but writers still store it for what is
/// masked.
std::vector<double> default_fill_values(const hdf5::Dataset& variable) {
  if (const auto declared = variable.fill_value()) return {*declared};
  if (variable.stored() != hdf5::Stored::integer) return {9.9692099683868690e36};
  const double range = std::pow(256, variable.value_bytes());
  return {variable.is_signed() ? 1 - range / 2 : range - 1};
}

}  // namespace

hdf5::Type type_of(Destination values) {
  if (std::holds_alternative<std::uint8_t*>(values)) return hdf5::Type::uint8;
  if (std::holds_alternative<std::int64_t*>(values)) return hdf5::Type::int64;
  return std::holds_alternative<float*>(values) ? hdf5::Type::float32 : hdf5::Type::float64;
}

void describe_values(Array& array, hdf5::Stored stored, LabelNames enum_names) {
  using hdf5::Stored;
  if (stored == Stored::other || stored == Stored::record)
    throw bad_input("{} holds records or arrays, but must hold integers or floats.", array.source_name);
  array.holds_bytes = stored == Stored::uint8;
  array.holds_integers = array.holds_bytes || stored == Stored::integer || stored == Stored::bits;
  array.holds_text = stored == Stored::text;
  if (enum_names != LabelNames{{0, "FALSE"}, {1, "TRUE"}})
    array.names = std::move(enum_names);  // Not h5py's booleans.
}

Warnings warnings_of_unwritten_rows(const hdf5::Dataset& dataset) {
  std::vector<std::string> ranges;
  for (const Range rows : dataset.unwritten_rows())
    ranges.push_back(rows.count == 1 ? std::to_string(rows.first)
                                     : fmt::format("{} to {}", rows.first, rows.end() - 1));
  if (ranges.empty()) return {};
  return {Warning(
      fmt::format(
          "rows {} of {} were never written, so they hold only the fill value {}. Write or remove them.",
          format_list(ranges, 4), dataset.source(), dataset.fill_value().value_or(0)),
      Objection::unwritten_rows)};
}

Hdf5Array::Hdf5Array(const hdf5::File& file, std::string path, std::string name)
    : path_(std::move(path)),
      shown_as_(file.source()),
      name_(std::move(name)),
      dataset_(file.dataset(name_)),
      stamps_(stamps_of(*dataset_, path_, shown_as_)) {
  source_name = dataset_->source();
  shape = dataset_->shape();
  describe_values(*this, dataset_->stored(), dataset_->enum_names());
  holds_bits_ = dataset_->stored() == hdf5::Stored::bits;
  is_compressed = dataset_->needs_whole_chunks();
  require_content();
  warnings = warnings_of_unwritten_rows(*dataset_);
  if (!holds_text) read_conventions();
  const std::string matlab_class = dataset_->text("MATLAB_class");
  is_from_matlab = !matlab_class.empty();
  for (const char* coded : {"char", "string", "categorical", "table"}) {
    if (matlab_class != coded) continue;
    throw bad_input("{} is a MATLAB {} array. Save numbers instead, as grp2idx or table2array gives them.",
                    source_name, coded);
  }
}

// HDF5 reads what is missing as zeros, without a word.
void Hdf5Array::require_content() const {
  double bytes = holds_bytes ? 1 : 4;
  for (const Index extent : shape) bytes *= static_cast<double>(extent);
  const auto stored = bytes > limits::kAnyExpansionBytes ? dataset_->stored_bytes() : std::nullopt;
  if (stored && bytes > limits::kExpansion * static_cast<double>(*stored)) {
    throw bad_input(
        "{} of shape {} would take {} of memory, but the file holds only {} of it. Was it ever written?",
        source_name, format_shape(shape), format_bytes(bytes), format_bytes(static_cast<double>(*stored)));
  }
}

void Hdf5Array::read_conventions() {
  const auto single = [&](const char* name, double otherwise) {
    const std::vector<double> values = dataset_->numbers(name);
    if (values.size() == 1 || !dataset_->has_attribute(name)) return values.empty() ? otherwise : values[0];
    throw bad_input("the {} of {} is not a single number, so it cannot be applied. Save the decoded values.",
                    name, source_name);
  };
  scale_ = single("scale_factor", 1);
  offset_ = single("add_offset", 0);
  if (holds_integers && lower_case(dataset_->text("_Unsigned")) == "true")
    unsigned_range_ = std::pow(256, dataset_->value_bytes());
  fill_values_ = dataset_->numbers("_FillValue");
  // Without that attribute, NetCDF has a default for what was never written, but bytes may use all values.
  const bool is_netcdf =
      dataset_->has_attribute("_Netcdf4Coordinates") || dataset_->has_attribute("_Netcdf4Dimid");
  if (fill_values_.empty() && is_netcdf && dataset_->value_bytes() > 1)
    fill_values_ = default_fill_values(*dataset_);
  const std::string calendar = lower_case(dataset_->text("calendar"));
  const bool is_usual = calendar.empty() || calendar == "standard" || calendar.ends_with("gregorian");
  set_unit(units, 0, dataset_->text("units") + (is_usual ? "" : " in the calendar " + calendar));
  std::ranges::copy(dataset_->numbers("missing_value"), std::back_inserter(fill_values_));
  for (double& value : fill_values_)
    value = dataset_->stored() == hdf5::Stored::float32 ? static_cast<float>(value) : value;
  std::erase_if(fill_values_, [](double value) { return std::isnan(value); });
  has_fill_values = !fill_values_.empty();
  if (scale_ == 1 && offset_ == 0 && unsigned_range_ == 0) return;
  holds_bytes = holds_integers = false;
  if (scale_ != 1 || offset_ != 0)
    notes.push_back(
        fmt::format("{}: applying its scale_factor {} and add_offset {}.", source_name, scale_, offset_));
}

void Hdf5Array::reverse_dimensions() {
  std::ranges::reverse(shape);
  is_reversed_ = true;
}

const hdf5::Dataset& Hdf5Array::dataset() {
  if (!dataset_) dataset_ = hdf5::File::open(path_, ExitCode::bad_input, shown_as_).dataset(name_);
  return *dataset_;
}

void Hdf5Array::read(Range rows, Destination to) {
  const bool is_plain = scale_ == 1 && offset_ == 0 && unsigned_range_ == 0 && !has_fill_values;
  if (is_plain || std::holds_alternative<std::int64_t*>(to)) return read_stored(rows, to);
  const auto decode = [&]<class T>(T* out) {
    std::vector<double> stored;
    for (const Range some : rows.blocks(divide_up(1 << 18, width()))) {
      stored.resize(some.count * width());
      read_stored(some, stored.data());
      for (const double& value : stored) {
        const bool is_missing = std::ranges::find(fill_values_, value) != fill_values_.end();
        if (is_missing && std::is_integral_v<T>)
          throw bad_input(
              "{} row {} holds the fill value {}. Remove the row, or train with --missing impute.",
              source_name, some.first + (&value - stored.data()) / width(), value);
        *out++ = static_cast<T>(
            is_missing ? NAN : (value < 0 ? value + unsigned_range_ : value) * scale_ + offset_);
      }
    }
  };
  std::visit(decode, to);
}

void Hdf5Array::read_stored(Range rows, Destination to) {
  read_unchanged(stamps_, [&] { read_elements(rows, to); });
}

void Hdf5Array::read_elements(Range rows, Destination to) {
  const Range elements{rows.first * width(), rows.count * width()};
  if (holds_bits_) {
    std::vector<std::uint8_t> bits(elements.count);
    dataset().read_bits(elements, bits.data());
    return std::visit([&](auto* out) { std::ranges::copy(bits, out); }, to);
  }
  if (is_reversed_) {
    return read_column_major(shape, rows, to, [&](Range some, Destination tile) {
      dataset().read_columns(some, type_of(tile), address_of(tile));
    });
  }
  dataset().read(elements, type_of(to), address_of(to));
}

std::vector<std::string> Hdf5Array::read_texts(Range rows) {
  return read_unchanged(stamps_, [&] { return dataset().read_texts(rows, limits::kLabelBytes); });
}

}  // namespace codistill
