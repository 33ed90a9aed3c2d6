#include "codistill/data/formats/tokens/token_arrays.hpp"

#include <cmath>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// Doubles show a fraction or a sign that an integer type would hide.
std::vector<double> read_numbers(Array& array, Range range) {
  std::vector<double> values(range.count);
  array.read(range, values.data());
  return values;
}

}  // namespace

void TokenArrays::check_shapes() const {
  for (const Array* array : {tokens.get(), targets.get(), offsets.get()}) {
    if (array == nullptr || (!array->holds_text && array->shape.size() == 1)) continue;
    throw bad_input(
        "{} holds {} of the shape {}, but tokens must be whole numbers along one axis. Save the text's "
        "tokens as one flat array.",
        array->source_name, array->holds_text ? "strings" : "numbers", format_shape(array->shape));
  }
  if (targets && targets->shape != tokens->shape)
    throw bad_input("{} has {}, but must have one for each of the {} of {}.", targets->source_name,
                    counted(targets->shape[0], "value"), counted(size(), "token"), tokens->source_name);
}

std::vector<std::int32_t> TokenArrays::read(Range range, Index vocabulary) const {
  const std::vector<double> values = read_numbers(*tokens, range);
  const auto odd = std::ranges::find_if_not(values, [size = static_cast<double>(vocabulary)](double value) {
    return value >= 0 && value < size && value == std::trunc(value);
  });
  if (odd == values.end()) return {values.begin(), values.end()};
  throw bad_input(
      "{} holds the token {} at position {}, but the model's vocabulary is 0 to {}. Use the model's "
      "own tokenizer, or give a new model a larger --vocabulary.",
      tokens->source_name, *odd, range.first + (odd - values.begin()), vocabulary - 1);
}

std::vector<std::uint8_t> TokenArrays::read_targets(Index first,
                                                    std::span<const std::int32_t> read_tokens) const {
  constexpr double kIgnoredLabel = -100;
  std::vector<std::uint8_t> is_target(read_tokens.size(), 1);
  if (!targets) return is_target;
  const std::vector<double> values = read_numbers(*targets, {first, std::ssize(read_tokens)});
  for (Index i = 0; i < std::ssize(values); ++i) {
    is_target[i] = values[i] == (has_labels ? read_tokens[i] : 1) ? 1 : 0;
    if (is_target[i] == 1 || values[i] == (has_labels ? kIgnoredLabel : 0)) continue;
    throw bad_input(
        "{} holds {} at position {}, but must hold {}.", targets->source_name, values[i], first + i,
        has_labels ? fmt::format("-100 or the token there, {}. Do not shift the labels", read_tokens[i])
                   : "0 or 1");
  }
  return is_target;
}

std::vector<Index> TokenArrays::read_offsets() const {
  if (!offsets) return {0, size()};
  const auto damage = [&] {
    return bad_input("{} does not fit the tokens. Pack the data again.", offsets->source_name);
  };
  if (offsets->shape[0] > size() + 1 || !offsets->holds_integers) throw damage();
  std::vector<Index> starts(offsets->shape[0]);
  offsets->read({0, std::ssize(starts)}, starts.data());
  if (starts.empty() || starts.front() != 0 || starts.back() != size() ||
      std::ranges::adjacent_find(starts, std::greater_equal()) != starts.end())
    throw damage();
  return starts;
}

void TokenArrays::close() {
  for (Array* array : {tokens.get(), targets.get(), offsets.get()}) {
    if (array != nullptr) array->close();
  }
}

}  // namespace codistill
