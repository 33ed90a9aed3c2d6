#include "codistill/data/find_layout.hpp"

#include <array>
#include <cmath>
#include <set>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr Index kMostChannels = 4;  ///< That are recognised without --layout.

std::string describe_samples(const TableInfo& table) {
  return table.nd_shape.empty()
             ? fmt::format("{} has {} in each row", table.features_source, counted(table.width, "feature"))
             : fmt::format("{} has samples of the shape {}", table.features_source,
                           format_shape(table.nd_shape));
}

std::string layouts_for(const Shape& shape) {
  std::vector<std::string> fitting = layout_names();
  std::erase_if(fitting, [&](const std::string& name) { return name.size() != shape.size(); });
  std::string text = fitting.front();
  for (std::size_t i = 1; i < fitting.size(); ++i)
    text += (i + 1 < fitting.size() ? ", " : " or ") + fitting[i];
  return text;
}

void require_same_inputs(const TableInfo& table, const Schema& other, const std::string& other_name) {
  if (table.arrays.size() != other.arrays.size())
    throw bad_input("{} and {} are for other inputs.", table.features_source, other_name);
  for (std::size_t i = 0; i < table.arrays.size(); ++i) {
    const InputArray &own = table.arrays[i], &others = other.arrays[i];
    const auto describe = [](const InputArray& array) {
      return format_shape(array.shape) + (array.holds_bytes ? " in uint8, which is divided by 255" : "");
    };
    if (!is_split_of(own.shape, others.shape) || own.holds_bytes != others.holds_bytes)
      throw bad_input("{} of {} has samples of the shape {}, but {} has {}. Store both alike.",
                      excerpt(own.name), table.features_source, describe(own), other_name, describe(others));
  }
}

}  // namespace

bool is_split_of(const Shape& a, const Shape& b) {
  const auto products = [](const Shape& shape) {
    std::set<double> all{1};
    for (double product = 1; const Index extent : shape) all.insert(product *= static_cast<double>(extent));
    return all;
  };
  const std::set<double> of_a = products(a), of_b = products(b);
  return *of_a.rbegin() == *of_b.rbegin() &&
         (std::ranges::includes(of_a, of_b) || std::ranges::includes(of_b, of_a));
}

SampleLayout find_layout(const TableInfo& table, const LayoutOptions& options) {
  const bool is_reshaped = !options.input_shape.empty();
  const Shape shape = is_reshaped ? options.input_shape : table.sample_shape();
  const std::string samples =
      is_reshaped ? "--input-shape is " + format_shape(shape) : describe_samples(table);
  if (!is_split_of(shape, table.sample_shape())) {
    throw bad_input("{}, but {}. {}", samples, describe_samples(table),
                    is_split_of(shape, {table.width})
                        ? "It reshapes, and cannot move axes. Say with --layout where the channels are."
                        : fmt::format("Its numbers must multiply to {}.", table.width));
  }
  if (shape.size() > 4) {
    throw bad_input(
        "{}, but a sample can have channels and at most three spatial axes. Join some with --input-shape.",
        samples);
  }
  if (!options.layout.empty()) {
    if (options.layout.size() == shape.size()) return {shape, options.layout};
    throw bad_input("--layout is {}, but {}. Pass --layout {}, or give a sample {} with --input-shape.",
                    options.layout, samples, layouts_for(shape),
                    options.layout.size() == 1 ? "one axis" : fmt::format("{} axes", options.layout.size()));
  }
  if (shape.size() <= 2) return {shape, shape.size() == 1 ? "L" : "HW"};
  const std::string spatial = shape.size() == 3 ? "HW" : "DHW";
  if (shape.front() <= kMostChannels && shape.back() > kMostChannels) return {shape, "C" + spatial};
  if (shape.back() <= kMostChannels && shape.front() > kMostChannels) return {shape, spatial + "C"};
  throw bad_input("{}, and it is not clear which axis is the channels, if any. Pass --layout {}.", samples,
                  layouts_for(shape));
}

void require_layout(const TableInfo& table, const SampleLayout& layout) {
  // Another width has a message of its own.
  if (table.width != element_count(layout.shape) || is_split_of(table.sample_shape(), layout.shape)) return;
  throw bad_input("{}, but the model takes {} (--layout {}). Store both with their axes in one order.",
                  describe_samples(table), format_shape(layout.shape), layout.axes);
}

void require_same_shapes(const TableInfo& table, const Schema& other, const std::string& other_name) {
  const auto require = [&](const std::string& source, const char* kind, const Shape& own,
                           const Shape& others) {
    // Another width has a message of its own.
    if (element_count(own) != element_count(others) || is_split_of(own, others)) return;
    throw bad_input("{} has {} of the shape {}, but {} has {}. Store both with their axes in one order.",
                    source, kind, format_shape(own), other_name, format_shape(others));
  };
  if (table.has_several_inputs && other.has_several_inputs) require_same_inputs(table, other, other_name);
  require(table.features_source, "samples", table.sample_shape(), other.sample_shape());
  require(table.labels_source, "labels", table.label_shape(), other.label_shape());
}

void require_alike(const TableInfo& table, const std::string& name, const Schema& other,
                   const std::string& other_name) {
  if (table.width != other.width)
    throw bad_input("{} has {} in each row, but {} has {}.", name, counted(table.width, "feature"),
                    other_name, other.width);
  // One-hot rows and class numbers would be taken for the same classes, though only one may count from 0.
  if (table.label_width != other.label_width)
    throw bad_input("{} has {}, but {} has {}.", name, counted(table.label_width, "label column"), other_name,
                    other.label_width);
  require_same_shapes(table, other, other_name);
}

std::optional<std::string> warning_about_layout(const TableInfo& table, const LayoutOptions& options) {
  const auto side = std::llround(std::sqrt(table.width));
  if (!table.nd_shape.empty() || !options.input_shape.empty() || !options.layout.empty() ||
      side * side != table.width)
    return std::nullopt;
  return fmt::format(
      "{0}: its flat rows are taken for signals. If they are images, pass --input-shape {1},{1}.",
      table.features_source, side);
}

std::optional<SampleLayout> layout_on_grid(const Shape& shape, const Shape& grid,
                                           bool prefers_channels_last) {
  const Shape own = without_ones(shape), wanted = without_ones(grid);
  const std::string axes = std::array{"L", "HW", "DHW"}.at(grid.size() - 1);
  if (own == wanted || own == Shape{element_count(grid)}) return SampleLayout{grid, axes};
  if (own.size() != wanted.size() + 1) return std::nullopt;
  const bool is_first = std::equal(wanted.begin(), wanted.end(), own.begin() + 1);
  const bool is_last =
      std::equal(wanted.begin(), wanted.end(), own.begin()) && (!is_first || prefers_channels_last);
  if (!is_first && !is_last) return std::nullopt;
  Shape with_channels = grid;
  with_channels.insert(is_last ? with_channels.end() : with_channels.begin(),
                       is_last ? own.back() : own.front());
  return SampleLayout{with_channels, is_last ? axes + "C" : "C" + axes};
}

void require_room_to_move(const AugmentOptions& augment, const SampleLayout& layout) {
  const Index shortest = std::ranges::min(layout.spatial_shape());
  if (augment.shift < shortest) return;
  throw bad_input(
      "--augment moves a sample by up to {}, but one of its axes is only {} long: the shape is {} (--layout "
      "{}). Move it less.",
      augment.shift, shortest, format_shape(layout.shape), layout.axes);
}

}  // namespace codistill
