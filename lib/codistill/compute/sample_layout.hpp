#pragma once

#include <string>

#include "codistill/core/index.hpp"

namespace codistill {

/// The values of --layout.
inline std::vector<std::string> layout_names() {
  return {"L", "CL", "LC", "HW", "CHW", "HWC", "DHW", "CDHW", "DHWC"};
}

/// What the axes of a sample mean, in the order in which the data stores them.
struct SampleLayout {
  Shape shape;
  std::string
      axes;  ///< A letter for each, as in "CHW". C is the channels, and is the first, the last or absent.

  bool has_channels_first() const { return axes.starts_with('C'); }
  bool has_channels_last() const { return axes.ends_with('C'); }
  Index channels() const {
    return has_channels_first() ? shape.front() : has_channels_last() ? shape.back() : 1;
  }
  Shape spatial_shape() const {
    return {shape.begin() + (has_channels_first() ? 1 : 0), shape.end() - (has_channels_last() ? 1 : 0)};
  }
  /// From a value for each feature, where those of one channel are equal.
  std::vector<float> of_channels(const std::vector<float>& values) const {
    std::vector<float> chosen(channels());
    for (Index c = 0; c < channels(); ++c) chosen[c] = values[c * channel_stride()];
    return chosen;
  }
  /// How many neighbouring values of a flat row belong to one channel.
  Index channel_stride() const { return has_channels_first() ? element_count(spatial_shape()) : 1; }
};

/// One of a model's inputs in a row that may hold several. It has no axes unless it has channels.
struct RowPart {
  SampleLayout layout;
  Index first = 0;

  Range columns() const { return {first, element_count(layout.shape)}; }
};

inline Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Where a model that gives a class for each position, such as a pixel, has the classes in its output.
enum class ClassAxis { none, first, last };

/// How the labels of a sample line up with a model's output.
struct LabelAxes {
  /// Where the output has the classes, if there can be one for each position. It may have a single logit.
  ClassAxis of_output = ClassAxis::none;
  ClassAxis of_labels = ClassAxis::none;  ///< Where the labels have a value for each class too.
  bool need_classes = false;              ///< Otherwise they may be quantities, and their values decide.
};

/// `if_either` is the answer where there are as many classes as positions along each axis.
inline ClassAxis class_axis_of(const Shape& output, const Shape& positions, ClassAxis if_either) {
  const Shape wanted = without_ones(positions);
  if (wanted.empty() || output.empty()) return ClassAxis::none;
  const bool is_first = output.front() > 1 && without_ones({output.begin() + 1, output.end()}) == wanted;
  const bool is_last = output.back() > 1 && without_ones({output.begin(), output.end() - 1}) == wanted;
  if (is_first && is_last) return if_either;
  return is_first ? ClassAxis::first : is_last ? ClassAxis::last : ClassAxis::none;
}

}  // namespace codistill
