#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Padding and resizing, which both work on one axis at a time.
namespace codistill::importing {
namespace {

/// The kernel's table holds positions as floats, and a row may have four entries.
constexpr Index kLongestAxis = 1 << 22;

void require_length(double length) {
  if (!(length >= 1 && length <= kLongestAxis))
    throw bad_input("an axis would have {} values, but may have 1 to {}", length, format_count(kLongestAxis));
}

Shape padding_indices(const std::string& mode, Index extent, Index before, Index after) {
  if (mode != "edge" && mode != "reflect" && mode != "wrap")
    throw bad_input("its mode {} is not supported", excerpt(mode));
  require_length(static_cast<double>(extent));
  require_length(static_cast<double>(extent + before + after));
  const Index period = mode == "wrap" ? extent : std::max<Index>(2 * extent - 2, 1);
  Shape indices;
  for (Index i = -before; i < extent + after; ++i) {
    const Index turned = (i % period + period) % period;
    indices.push_back(mode == "edge"    ? std::clamp<Index>(i, 0, extent - 1)
                      : turned < extent ? turned
                                        : period - turned);
  }
  return indices;
}

OnnxTensor import_pad(const Node& node) {
  OnnxTensor x = node.input(0);
  const Shape pads = node.integers(1, "pads");
  const Shape axes = node.has_input(3) ? node.input(3).integers() : all_axes(x.rank());
  const std::string mode = node.text("mode", "constant");
  const double value = node.real(2, "value", 0);
  if (pads.size() != 2 * axes.size()) throw bad_input("it has {} pads for {} axes", pads.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index axis = axis_in(axes[i], x.rank()), before = pads[i], after = pads[axes.size() + i];
    if (before == 0 && after == 0) continue;
    if (mode == "constant") {
      x = padded(node.graph, x, axis, before, after, value);
      continue;
    }
    // What a negative pad cuts away does not wrap around.
    const Index cut_before = mode == "wrap" ? std::min<Index>(before, 0) : 0,
                cut_after = mode == "wrap" ? std::min<Index>(after, 0) : 0;
    x = padded(node.graph, x, axis, cut_before, cut_after, 0);
    x = take(node.graph, x, axis,
             padding_indices(mode, x.shape()[axis], before - cut_before, after - cut_after));
  }
  return x;
}

/// One axis of a Resize.
struct Resizing {
  double inputs, outputs, scale;
  /// Whether the scale is a float of the file, such as 0.8. Runtimes divide by that in float32, whose
  /// rounding decides which pixel is nearest.
  bool is_rounded = false;
  double start = 0, end = 1;  ///< The region that tf_crop_and_resize takes.

  /// Where an output lies among the inputs.
  double source_of(double i, const std::string& mode) const {
    const auto unscaled = [&](double position) {
      return is_rounded ? static_cast<float>(position / scale) : position / scale;
    };
    const double centre = unscaled(i + 0.5) - 0.5;
    if (mode == "half_pixel") return centre;
    if (mode == "pytorch_half_pixel") return outputs > 1 ? centre : 0;
    if (mode == "half_pixel_symmetric") return centre + inputs / 2 * (1 - outputs / (scale * inputs));
    if (mode == "asymmetric") return unscaled(i);
    if (mode == "tf_half_pixel_for_nn") return centre + 0.5;
    const double share = outputs > 1 ? i / (outputs - 1) : 0;
    if (mode == "align_corners") return share * (inputs - 1);
    if (mode == "tf_crop_and_resize")
      return (start + (outputs > 1 ? share : 0.5) * (end - start)) * (inputs - 1);
    throw bad_input("its coordinate_transformation_mode {} is not supported", excerpt(mode));
  }
};

class Interpolation {
 public:
  explicit Interpolation(const Node& node)
      : mode_(node.text("mode", "nearest")),
        rounding_(node.text("nearest_mode", "round_prefer_floor")),
        cubic_(node.real("cubic_coeff_a", -0.75)),
        excludes_outside_(node.integer("exclude_outside", 0) != 0),
        is_antialiased_(node.integer("antialias", 0) != 0) {
    if (mode_ != "nearest" && mode_ != "linear" && mode_ != "cubic")
      throw bad_input("its mode {} is not supported", excerpt(mode_));
  }

  std::vector<SparseEntry> row_at(double source, const Resizing& axis) const {
    const auto inside = [&](double position) {
      return static_cast<Index>(std::clamp(position, 0.0, axis.inputs - 1));
    };
    if (mode_ == "nearest") return {{inside(rounded(source)), 1}};
    const double squeeze = is_antialiased_ ? std::min(axis.scale, 1.0) : 1;
    const double reach = (mode_ == "linear" ? 1 : 2) / squeeze;
    std::vector<SparseEntry> row;
    double total = 0;
    for (auto i = static_cast<Index>(std::ceil(source - reach)); static_cast<double>(i) <= source + reach;
         ++i) {
      const auto position = static_cast<double>(i);
      const double weight = weight_at(std::fabs(position - source) * squeeze);
      if (weight == 0 || (excludes_outside_ && inside(position) != i)) continue;
      row.push_back({inside(position), static_cast<float>(weight)});
      total += weight;
    }
    for (SparseEntry& entry : row) entry.weight = static_cast<float>(entry.weight / total);
    return row;
  }

 private:
  /// A position that is whole but for a rounding error must not fall to the one before it.
  double rounded(double position) const {
    constexpr double kSlack = 1e-9;
    if (rounding_ == "floor") return std::floor(position + kSlack);
    if (rounding_ == "ceil") return std::ceil(position - kSlack);
    return rounding_ == "round_prefer_ceil" ? std::floor(position + 0.5 + kSlack)
                                            : std::ceil(position - 0.5 - kSlack);
  }

  double weight_at(double d) const {
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    if (d <= 1) return ((cubic_ + 2) * d - (cubic_ + 3)) * d * d + 1;
    return d < 2 ? cubic_ * (((d - 5) * d + 8) * d - 4) : 0;
  }

  std::string mode_, rounding_;
  double cubic_;
  bool excludes_outside_, is_antialiased_;
};

OnnxTensor resize_axis(const Node& node, const OnnxTensor& x, Index axis, const Resizing& resizing) {
  const std::string mode = node.text("coordinate_transformation_mode", "half_pixel");
  const Interpolation interpolation(node);
  require_length(resizing.inputs);
  require_length(resizing.outputs);
  SparseRows rows;
  std::vector<double> is_outside;
  for (Index i = 0; static_cast<double>(i) < resizing.outputs; ++i) {
    const double source = resizing.source_of(static_cast<double>(i), mode);
    const bool is_cut = mode == "tf_crop_and_resize" && !(source >= 0 && source <= resizing.inputs - 1);
    is_outside.push_back(is_cut ? 1 : 0);
    rows.push_back(interpolation.row_at(is_cut ? 0 : source, resizing));
  }
  OnnxTensor y = resampled(node.graph, x, axis, rows);
  if (std::ranges::count(is_outside, 1) == 0) return y;
  Shape along(x.rank() - axis, 1);
  along[0] = std::ssize(rows);
  return where(node.graph, OnnxTensor::constant(is_outside, along, OnnxTensor::boolean),
               OnnxTensor::scalar(node.real("extrapolation_value", 0)), y);
}

OnnxTensor import_resize(const Node& node) {
  OnnxTensor x = node.input(0);
  if (node.opset < 11) throw bad_input("it needs opset 11 or later");
  if (node.text("keep_aspect_ratio_policy", "stretch") != "stretch")
    throw bad_input("its keep_aspect_ratio_policy must be stretch");
  const auto values_of = [&](int input) {
    return node.has_input(input) ? node.input(input).values() : std::vector<double>();
  };
  const std::vector<double> scales = values_of(2), sizes = values_of(3);
  const bool crops = node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  const std::vector<double> region = crops ? values_of(1) : std::vector<double>();
  const Shape axes = node.integers("axes", all_axes(x.rank()));
  if ((sizes.empty() ? scales : sizes).size() != axes.size() || (crops && region.size() != 2 * axes.size()))
    throw bad_input("it needs a scale or a size for each axis");
  const Interpolation reads_its_attributes(node);
  node.attribute("extrapolation_value");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index axis = axis_in(axes[i], x.rank());
    const auto inputs = static_cast<double>(x.shape()[axis]);
    // As in PyTorch, a scale that a float holds only nearly, such as 1.4, still makes 7 out of 5.
    Resizing resizing = sizes.empty()
                            ? Resizing{inputs, std::floor(inputs * scales[i] * (1 + 1e-7)), scales[i], true}
                            : Resizing{inputs, std::floor(sizes[i]), sizes[i] / inputs};
    if (crops) std::tie(resizing.start, resizing.end) = std::pair(region[i], region[axes.size() + i]);
    if (resizing.scale != 1 || resizing.start != 0 || resizing.end != 1)
      x = resize_axis(node, x, axis, resizing);
  }
  return x;
}

}  // namespace

OnnxTensor resampled(Graph& graph, const OnnxTensor& x, Index axis, const SparseRows& rows) {
  x.require_within_sample(axis);
  Shape shape = x.sample_shape(), order = x.storage_order();
  require_length(static_cast<double>(shape[axis]));
  Index entries = 0;
  for (const auto& row : rows) entries += std::ssize(row);
  if (entries > 4 * kLongestAxis)
    throw bad_input("it reads more than {} values along an axis", format_count(4 * kLongestAxis));
  if (shape[axis] == 1) order.insert(order.begin(), axis);
  shape[axis] = std::ssize(rows);
  checked_size(shape);
  const Value y = resample(x.to_value(graph, order), std::ranges::find(order, axis) - order.begin(), rows);
  OnnxTensor result = OnnxTensor::of(y, shape, order, x.batch);
  result.type = x.type;
  return result;
}

// A negative amount cuts.
OnnxTensor padded(Graph& graph, const OnnxTensor& x, Index axis, Index before, Index after, double value) {
  if (before == 0 && after == 0) return x;
  const Index first = std::max<Index>(-before, 0),
              count = x.shape()[axis] - first - std::max<Index>(-after, 0);
  if (count < 1) throw bad_input("it cuts away all of an axis");
  const auto filling = [&](Index extent) {
    Shape shape = x.shape();
    shape[axis] = std::max<Index>(extent, 0);
    return OnnxTensor::scalar(value, x.type).with_rank(x.rank()).expanded(shape);
  };
  return concatenate(graph, {filling(before), x.sliced(axis, first, count), filling(after)}, axis);
}

OperatorTable resampling_operators() { return {{"Pad", {import_pad, 1}}, {"Resize", {import_resize, 1}}}; }

}  // namespace codistill::importing
