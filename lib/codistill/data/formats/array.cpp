#include "codistill/data/formats/array.hpp"

#include <cmath>
#include <unordered_map>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/text_decoder.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {
namespace {

class ArrayTable final : public Table {
 public:
  ArrayTable(TableArrays given, const TableSource& source)
      : features_(std::move(given.features)),
        labels_(std::move(given.labels)),
        weights_(std::move(given.weights)),
        kept_(std::move(given.kept)),
        takes_tags_(source.task == TaskKind::multi_label),
        encoding_(source.encoding) {
    const Array& first = features_ ? *features_ : *labels_;
    features_source = first.source_name;
    first.width();
    rows = first.shape[0];
    imputes = source.imputes();
    skips_missing_labels = source.skips_missing_labels();
    has_weights = weights_ != nullptr;
    for (const Array* array : all_arrays()) {
      add(*array);
      is_sequential = is_sequential || array->is_sequential;
    }
    if (features_) describe_features();
    if (labels_) describe_labels();
    if (weights_) require_one_for_each_row(*weights_);
    if (weights_ && weights_->holds_text)
      throw bad_input("{} holds text, but weights are numbers.", weights_->source_name);
    for (const auto& [name, array] : kept_) {
      require_one_for_each_row(*array);
      kept_columns.push_back(name);
    }
  }

  void read_features(Range wanted, Destination to) override { features_->read(wanted, to); }

  void read_labels(Range wanted, double* to) override {
    if (!labels_->holds_text) return labels_->read(wanted, to);
    for_each_text(wanted, [&](Index row, const std::string& text) {
      const auto found = numbers_.find(text);
      if (found == numbers_.end()) throw bad_input("{} has changed while it was in use.", labels_source);
      to[row - wanted.first] = found->second;
    });
  }

  void read_weights(Range wanted, double* to) override { weights_->read(wanted, to); }

  std::vector<std::string> read_kept(Range wanted) override {
    std::vector<std::string> all(wanted.count * kept_.size());
    for (std::size_t column = 0; column < kept_.size(); ++column) {
      TextDecoder decoder(kept_[column].array->source_name, encoding_);
      for (std::size_t row = 0; const std::string& text : texts_of(*kept_[column].array, wanted))
        all[row++ * kept_.size() + column] = decoder.decode_unless_utf8(text);
    }
    return all;
  }

  void close() override {
    for (Array* array : all_arrays()) array->close();
  }

 private:
  std::vector<Array*> all_arrays() const {
    std::vector<Array*> all{features_.get(), labels_.get(), weights_.get()};
    for (const NamedArray& kept : kept_) all.push_back(kept.array.get());
    std::erase(all, nullptr);
    return all;
  }

  void describe_features() {
    if (features_->holds_text)
      throw bad_input("{} holds text, but must hold integers or floats.", features_source);
    width = features_->width();
    if (features_->shape.size() > 2) nd_shape.assign(features_->shape.begin() + 1, features_->shape.end());
    holds_bytes = features_->holds_bytes && !(imputes && features_->has_fill_values);
    is_compressed = features_->is_compressed;
    columns = features_->columns;
    categories = features_->categories;
    units = features_->units;
    arrays = features_->parts;
    if (warnings.empty() && !is_sequential && categories.empty()) warn_of_zeros_at_the_end();
  }

  /// A file whose writer stopped early keeps its length, and shows nothing else of that.
  void warn_of_zeros_at_the_end() {
    constexpr Index kMostValuesRead = 1 << 26;
    const Index most = std::clamp<Index>((1 << 16) / width, 1, rows);
    std::vector<float> values(most * width);
    Index zeros = 0, earlier_zeros = 0, earlier_rows = 0;
    for (Index end = rows, count = 1;
         end > 0 && earlier_rows < (zeros > 0 ? most : 1) && zeros * width < kMostValuesRead; end -= count) {
      count = std::min(end, zeros > 0 ? most : 1);
      features_->read({end - count, count}, values.data());
      for (Index r = count - 1; r >= 0; --r) {
        const bool is_zero = std::count(&values[r * width], values.data() + (r + 1) * width, 0.0F) == width;
        earlier_rows += is_zero && earlier_rows == 0 ? 0 : 1;
        (earlier_rows == 0 ? zeros : earlier_zeros) += is_zero ? 1 : 0;
      }
      heartbeat();
    }
    // Sparse features have such rows anywhere.
    const double share = static_cast<double>(earlier_zeros + 1) / static_cast<double>(earlier_rows + 2);
    if (zeros < 2 || (zeros < rows && std::pow(share, zeros) > 1e-4)) return;
    warnings.emplace_back(
        fmt::format(
            "{} holds only zeros from row {}{} to its end. If those rows were never written, remove them.",
            features_source, rows - zeros, zeros * width < kMostValuesRead ? "" : " or earlier"),
        Objection::unwritten_rows);
  }

  void describe_labels() {
    labels_source = labels_->source_name;
    label_width = labels_->width();
    if (labels_->shape.size() > 2 && label_width > 1)
      label_nd_shape.assign(labels_->shape.begin() + 1, labels_->shape.end());
    if (labels_->shape[0] != rows) {
      throw bad_input(
          "{} has {} rows, but {} has {}. Each sample needs one label{}.", features_source, rows,
          labels_source, labels_->shape[0],
          features_->shape.back() == labels_->shape[0] || labels_->shape.back() == rows
              ? ", and samples must be the first dimension: transpose the array that has them last"
              : "");
    }
    label_columns = labels_->columns;
    label_units = labels_->units;
    if (label_width == 1) label_names = labels_->names;
    if (labels_->holds_text) collect_texts(TextDecoder(labels_source, encoding_));
  }

  void require_one_for_each_row(const Array& array) const {
    if (array.width() == 1 && array.shape[0] == rows) return;
    throw bad_input("{} has the shape {}, but must have one value for each of the {} of {}.",
                    array.source_name, format_shape(array.shape), counted(rows, "row"), features_source);
  }
  template <class Visit>
  void for_each_text(Range wanted, Visit visit) {
    constexpr Index kTextsAtOnce = 4096;
    for (const Range some : wanted.blocks(kTextsAtOnce)) {
      Index row = some.first;
      for (const std::string& text : labels_->read_texts(some)) visit(row++, text);
    }
  }

  void collect_texts(TextDecoder decoder) {
    if (label_width > 1) {
      throw bad_input("{} has {} texts in each row, but a sample has one label.", labels_source, label_width);
    }
    has_text_labels = true;
    for_each_text({0, rows}, [&](Index row, const std::string& text) {
      if (row % 4096 == 0) heartbeat();
      const bool is_missing = text.empty() && !takes_tags_;
      if (!numbers_.try_emplace(text, is_missing ? NAN : static_cast<double>(label_names.size())).second)
        return;
      if (is_missing && skips_missing_labels) return;
      if (is_missing)
        throw bad_input("{} is empty. Remove the row or fill in its label.", source_of(row, true));
      if (std::ssize(label_names) == limits::kClasses) {
        throw bad_input("{} has more than {} different texts, which is the limit for classes.", labels_source,
                        format_count(limits::kClasses));
      }
      label_names.emplace(label_names.size(), decoder.decode_unless_utf8(text));
    });
  }

  std::unique_ptr<Array> features_;
  std::unique_ptr<Array> labels_;
  std::unique_ptr<Array> weights_;
  NamedArrays kept_;
  bool takes_tags_;  ///< An empty label then has none.
  std::string encoding_;
  std::unordered_map<std::string, double> numbers_;
};

/// Where the value at some index of a column-major row goes in a row-major one.
Index row_major_index(const Shape& shape, Index index) {
  Index result = 0;
  for (std::size_t d = 1; d < shape.size(); index /= shape[d++])
    result = result * shape[d] + index % shape[d];
  return result;
}

}  // namespace

std::unique_ptr<Table> table_of_arrays(TableArrays arrays, const TableSource& source) {
  return std::make_unique<ArrayTable>(std::move(arrays), source);
}

std::vector<std::string> texts_of(Array& array, Range rows) {
  if (array.holds_text) return array.read_texts(rows);
  std::vector<std::string> texts;
  texts.reserve(rows.count);
  if (array.holds_integers && array.names.empty()) {
    std::vector<std::int64_t> numbers(rows.count);  // A double would round an id.
    array.read(rows, numbers.data());
    if (std::ranges::count(numbers, INT64_MAX) > 0)
      throw bad_input("{} holds a number above 2^63. Store it as text.", array.source_name);
    for (const std::int64_t number : numbers) texts.push_back(std::to_string(number));
    return texts;
  }
  std::vector<double> numbers(rows.count);
  array.read(rows, numbers.data());
  for (const double number : numbers) {
    const auto name = std::isnan(number) ? array.names.end() : array.names.find(number);
    const auto narrow = static_cast<float>(number);
    texts.push_back(name != array.names.end()                          ? name->second
                    : std::isnan(number)                               ? ""
                    : narrow == number && number != std::trunc(number) ? fmt::format("{}", narrow)
                                                                       : fmt::format("{}", number));
  }
  return texts;
}

void read_column_major(const Shape& shape, Range rows, Destination to,
                       const std::function<void(Range, Destination)>& read_tile) {
  const Index width = element_count(shape) / shape[0];
  const Index tile_rows = std::max<Index>(1, (1 << 20) / width);
  const auto transpose = [&]<class T>(T* out) {
    std::vector<T> tile(std::min(tile_rows, rows.count) * width);
    for (const Range some : rows.blocks(tile_rows)) {
      read_tile(some, tile.data());
      for (Index column = 0; column < width; ++column) {
        T* first = out + (some.first - rows.first) * width + row_major_index(shape, column);
        for (Index r = 0; r < some.count; ++r) first[r * width] = tile[column * some.count + r];
      }
    }
  };
  std::visit(transpose, to);
}

}  // namespace codistill
