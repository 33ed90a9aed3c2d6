#include "codistill/data/model_inputs.hpp"

#include <cmath>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/combining.hpp"
#include "codistill/data/row_list.hpp"

namespace codistill {
namespace {

std::string list_of(const std::vector<InputArray>& arrays, std::string InputArray::*name) {
  std::vector<std::string> names;
  names.reserve(arrays.size());
  for (const InputArray& array : arrays) names.push_back(excerpt(array.*name));
  return format_list(names);
}

class InputTable final : public TableView {
 public:
  InputTable(std::shared_ptr<Table> table, const TableSource& source, const std::vector<Index>& order)
      : TableView(std::move(table)) {
    const std::vector<InputArray>& inputs = source.inputs;
    arrays.clear();
    width = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const InputArray& found = inner_->arrays[order[i]];
      InputArray& array = arrays.emplace_back(inputs[i]);
      sources_.push_back(columns_of_array(inner_->arrays, order[i]));
      array.name = found.name;
      array.shape = found.shape;
      const bool were_pixels =
          source.expected && i < source.expected->arrays.size() && source.expected->arrays[i].holds_bytes;
      array.holds_bytes = found.holds_bytes && array.index_limit == 0 && !array.scales_bytes &&
                          (were_pixels || exceeds_one(sources_.back()));
      width += sources_.back().count;
    }
    has_several_inputs = true;
    holds_bytes = false;
    columns.clear();
    nd_shape.clear();
    units.clear();
  }

  void read_features(Range wanted, Destination to) override {
    std::holds_alternative<float*>(to) ? read(wanted, std::get<float*>(to))
                                       : read(wanted, std::get<double*>(to));
    for (Index i = 0; i < std::ssize(arrays); ++i) {
      if (arrays[i].index_limit > 0)
        require_indices(*this, wanted, to, columns_of_array(arrays, i), arrays[i].index_limit,
                        arrays[i].name);
    }
  }

 private:
  template <class T>
  void read(Range wanted, T* out) {
    std::vector<T> values;
    for (const Range some : wanted.blocks(divide_up(1 << 18, inner_->width))) {
      values.resize(some.count * inner_->width);
      inner_->read_features(some, values.data());
      for (Index r = 0; r < some.count; ++r) {
        for (const Range source : sources_)
          out = std::copy_n(&values[r * inner_->width + source.first], source.count, out);
      }
    }
  }

  /// An array of bytes that are all 0 or 1 is a mask, and not pixels.
  bool exceeds_one(Range source) {
    std::vector<float> values;
    for (const Range some : Range{0, rows}.blocks(divide_up(1 << 18, inner_->width))) {
      values.resize(some.count * inner_->width);
      inner_->read_features(some, values.data());
      for (Index r = 0; r < some.count; ++r) {
        if (std::ranges::max(std::span(values).subspan(r * inner_->width + source.first, source.count)) > 1)
          return true;
      }
      heartbeat();
    }
    return false;
  }

  std::vector<Range> sources_;  ///< In the inner table's rows.
};

}  // namespace

std::optional<std::vector<Index>> match_inputs(const std::vector<InputArray>& wanted,
                                               const std::vector<InputArray>& arrays) {
  for (const auto own : {&InputArray::input, &InputArray::name}) {
    for (const auto other : {&InputArray::input, &InputArray::name}) {
      std::vector<Index> numbers;
      for (const InputArray& input : wanted) {
        const auto found = std::ranges::find(arrays, lower_case(input.*own), [&](const InputArray& array) {
          return lower_case(array.*other);
        });
        if (found != arrays.end() && !(input.*own).empty()) numbers.push_back(found - arrays.begin());
      }
      if (numbers.size() == wanted.size()) return numbers;
    }
  }
  return wanted.size() == arrays.size() ? std::optional(all_rows(std::ssize(arrays))) : std::nullopt;
}

Range columns_of_array(const std::vector<InputArray>& arrays, Index number) {
  Range columns;
  for (Index i = 0; i <= number; ++i) columns = {columns.end(), element_count(arrays[i].shape)};
  return columns;
}

std::vector<float> divisors_of_inputs(const std::vector<InputArray>& inputs) {
  std::vector<float> divisors;
  for (const InputArray& input : inputs)
    divisors.resize(divisors.size() + element_count(input.shape), input.holds_bytes ? 255 : 1);
  return divisors;
}

std::unique_ptr<Table> as_model_inputs(std::unique_ptr<Table> table, const TableSource& source) {
  std::vector<InputArray> wanted = source.inputs;
  const std::vector<std::string> named = names_in(source.features, std::vector<std::string>());
  // Other files have been read by those names already.
  const bool goes_by_option = table->is_packed && named.size() == wanted.size();
  for (std::size_t i = 0; i < wanted.size() && goes_by_option; ++i) wanted[i] = {.name = named[i]};
  const bool is_in_order = !table->is_packed && table->arrays.size() == wanted.size();
  const auto order = is_in_order ? all_rows(std::ssize(wanted)) : match_inputs(wanted, table->arrays);
  if (!order || !table->categories.empty()) {
    throw bad_input(
        "the model has the inputs {}, and needs an array of numbers for each, but {} gives {}. Store them in "
        "an HDF5 or .npz file under those names, or list them in that order in --features.",
        list_of(source.inputs, &InputArray::input), table->features_source,
        !table->categories.empty() ? "categories"
        : table->arrays.empty()    ? "a single table"
                                   : list_of(table->arrays, &InputArray::name));
  }
  return std::make_unique<InputTable>(std::move(table), source, *order);
}

void require_indices(Table& table, Range rows, Destination features, Range columns, Index limit,
                     const std::string& array) {
  const auto check = [&](const auto* values) {
    for (Index r = 0; r < rows.count; ++r) {
      for (Index c = 0; c < columns.count; ++c) {
        const auto given = values[r * table.width + columns.first + c];
        const auto value = static_cast<double>(given);
        if (value >= 0 && value < static_cast<double>(limit) && value == std::trunc(value)) continue;
        throw bad_input("{}, column {}{} holds {}, but the model takes whole numbers from 0 to {}.",
                        table.source_of(rows.first + r, false), c, array.empty() ? "" : " of " + array, given,
                        limit - 1);
      }
    }
  };
  std::visit(check, features);
}

}  // namespace codistill
