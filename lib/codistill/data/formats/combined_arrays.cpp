#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/categories.hpp"
#include "codistill/data/formats/array.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/formats/csv/numbers.hpp"
#include "codistill/data/formats/text_decoder.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/data/spellings.hpp"
#include "codistill/data/units.hpp"

// Arrays that are made of other arrays.
namespace codistill {
namespace {

/// Texts, or an enumeration, as indices among their names.
class CategoryArray final : public Array {
 public:
  CategoryArray(std::unique_ptr<Array> texts, const TableSource& source, bool is_named)
      : texts_(std::move(texts)),
        imputes_(source.imputes()),
        decoder_(texts_->source_name, source.encoding),
        collector_(texts_->source_name, is_named) {
    source_name = texts_->source_name;
    shape = texts_->shape;
    warnings = texts_->warnings;
    if (width() > 1)
      throw bad_input("{} has {} texts in each row, but a feature has one.", source_name, width());
    for (const Range rows : Range{0, shape[0]}.blocks(4096)) {
      for (const std::string& text : texts_of(*texts_, rows)) number_of(text);
      heartbeat();
    }
    categories[0] = collector_.finish(shape[0], warnings);
  }

  void read(Range rows, Destination to) override {
    const auto store = [&](auto* out) {
      for (const std::string& text : texts_of(*texts_, rows)) *out++ = number_of(text);
    };
    std::holds_alternative<float*>(to) ? store(std::get<float*>(to)) : store(std::get<double*>(to));
  }
  void close() override { texts_->close(); }

 private:
  float number_of(const std::string& text) {
    return collector_.add(text, [&](std::string_view spelling) {
      return means_missing(spelling) && !(imputes_ && may_mean_missing(spelling))
                 ? ""
                 : decoder_.decode_unless_utf8(spelling);
    });
  }

  std::unique_ptr<Array> texts_;
  bool imputes_;
  TextDecoder decoder_;
  CategoryCollector collector_;
};

class JoinedArrays final : public Array {
 public:
  JoinedArrays(NamedArrays arrays, const std::string& where) : parts_(std::move(arrays)) {
    source_name = where;
    const Array& first = *parts_.front().array;
    bool are_channels = first.width() > 1;
    bool are_bytes = true;
    for (const auto& [name, part] : parts_) {
      for (const auto& [column, texts] : part->categories) categories[width_ + column] = texts;
      set_unit(units, width_, unit_of(part->units, 0));
      width_ += part->width();
      parts.push_back({name, {part->shape.begin() + 1, part->shape.end()}, part->holds_bytes});
      if (part->shape[0] != first.shape[0])
        throw bad_input("{} has {} rows, but {} has {}. Each sample needs a row in both.", first.source_name,
                        first.shape[0], part->source_name, part->shape[0]);
      if (part->holds_text)
        throw bad_input("{} holds text, but several labels must all be numbers.", part->source_name);
      are_channels = are_channels && part->shape == first.shape;
      are_bytes = are_bytes && part->holds_bytes;
      has_fill_values = has_fill_values || part->has_fill_values;
      is_compressed = is_compressed || part->is_compressed;
      is_sequential = is_sequential || part->is_sequential;
      add(*part);
    }
    holds_bytes = are_bytes && are_channels;  // Columns of small numbers are no pixels.
    shape = are_channels ? first.shape : Shape{first.shape[0], width_};
    if (are_channels && parts_.size() > 1) shape.insert(shape.begin() + 1, std::ssize(parts_));
    if (!are_channels && width_ <= limits::kCsvColumns) name_columns();
  }

  void read(Range rows, Destination to) override {
    const auto interleave = [&]<class T>(T* out) {
      std::vector<T> own;
      for (const Range some : rows.blocks(std::clamp<Index>((1 << 18) / width_, 1, 4096))) {
        T* column = out + (some.first - rows.first) * width_;
        for (const NamedArray& part : parts_) {
          const Index width = part.array->width();
          own.resize(some.count * width);
          part.array->read(some, own.data());
          for (Index r = 0; r < some.count; ++r) std::copy_n(&own[r * width], width, column + r * width_);
          column += width;
        }
      }
    };
    std::visit(interleave, to);
  }
  void close() override {
    for (const NamedArray& part : parts_) part.array->close();
  }

 private:
  void name_columns() {
    for (const auto& [name, part] : parts_) {
      for (Index i = 0, width = part->width(); i < width; ++i)
        columns.push_back(width == 1 ? name : fmt::format("{}[{}]", name, i));
    }
  }

  NamedArrays parts_;
  Index width_ = 0;
};

/// The rows of a two-dimensional array that were read last.
struct Block {
  template <class T>
  struct Cache {
    Range rows;
    std::vector<T> values;
  };

  /// visit(value) for one column.
  template <class T, class Visit>
  void for_each(Cache<T>& cache, Range rows, Index column, Visit visit) {
    const Index width = array->width();
    for (const Range some : rows.blocks(divide_up(1 << 20, width))) {
      if (!cache.rows.contains(some.first) || some.end() > cache.rows.end()) {
        cache.rows = {};
        cache.values.resize(some.count * width);
        if constexpr (std::is_same_v<T, std::string>) {
          cache.values = array->read_texts(some);
        } else {
          array->read(some, cache.values.data());
        }
        cache.rows = some;
      }
      for (Index row = some.first; row < some.end(); ++row)
        visit(cache.values[(row - cache.rows.first) * width + column]);
    }
  }

  std::unique_ptr<Array> array;
  Cache<double> numbers = {};
  Cache<std::int64_t> integers = {};
  Cache<std::string> texts = {};
};

class BlockColumn final : public Array {
 public:
  BlockColumn(std::shared_ptr<Block> block, Index column, const std::string& where)
      : block_(std::move(block)), column_(column) {
    const Array& all = *block_->array;
    source_name = where;
    shape = {all.shape[0]};
    holds_text = all.holds_text;
    holds_integers = all.holds_integers;
    units = all.units;
    is_compressed = all.is_compressed;
    if (column >= all.width())
      throw bad_input("{} has only {}, so it lacks {}.", all.source_name, counted(all.width(), "column"),
                      where);
  }

  void read(Range rows, Destination to) override {
    if (auto** integers = std::get_if<std::int64_t*>(&to))
      return block_->for_each(block_->integers, rows, column_,
                              [&](std::int64_t value) { *(*integers)++ = value; });
    std::visit(
        [&]<class T>(T* out) {
          block_->for_each(block_->numbers, rows, column_,
                           [&](double value) { *out++ = static_cast<T>(value); });
        },
        to);
  }
  std::vector<std::string> read_texts(Range rows) override {
    std::vector<std::string> texts;
    block_->for_each(block_->texts, rows, column_, [&](const std::string& text) { texts.push_back(text); });
    return texts;
  }
  void close() override {
    block_->array->close();
    *block_ = {std::move(block_->array)};
  }

 private:
  std::shared_ptr<Block> block_;
  Index column_;
};

}  // namespace

std::unique_ptr<Array> joined_labels(NamedArrays arrays, const std::string& source_name) {
  if (arrays.size() > 1) return std::make_unique<JoinedArrays>(std::move(arrays), source_name);
  return arrays.empty() ? nullptr : std::move(arrays.front().array);
}

std::unique_ptr<Array> joined_features(NamedArrays arrays, const std::string& source_name,
                                       const TableSource& source) {
  std::vector<std::string> names;
  for (const NamedArray& part : arrays) names.push_back(part.name);
  const std::vector<Index> named = existing_columns(names, source.categorical, source_name);
  for (Index i = 0; i < std::ssize(arrays); ++i) {
    std::unique_ptr<Array>& array = arrays[i].array;
    if (!array->holds_text && array->names.empty()) continue;
    const bool is_named = source.expected || !array->holds_text || std::ranges::count(named, i) > 0;
    array = std::make_unique<CategoryArray>(std::move(array), source, is_named);
  }
  return std::make_unique<JoinedArrays>(std::move(arrays), source_name);
}

ColumnOpener columns_of(std::unique_ptr<Array> block) {
  return [shared = std::make_shared<Block>(Block{std::move(block)})](Index column,
                                                                     const std::string& source_name) {
    return std::make_unique<BlockColumn>(shared, column, source_name);
  };
}

}  // namespace codistill
