#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Convolutions and pooling, on tensors [batch, channels, one to three spatial axes].
namespace codistill::importing {
namespace {

constexpr Index kLargestWindow = 1 << 20;

/// One spatial axis as the node describes it. Unlike in a WindowAxis, the two paddings may differ.
struct Sliding {
  Index kernel, stride, dilation, before, after;

  Index span() const { return dilation * (kernel - 1) + 1; }
  /// For auto_pad, where an odd total has its larger half at the end, unless it is SAME_LOWER.
  void share_padding(Index total, bool is_lower) {
    const Index smaller = total >= 0 ? total / 2 : (total - 1) / 2;
    before = is_lower ? total - smaller : smaller;
    after = total - before;
  }
};

Shape spatial_shape(const OnnxTensor& x) {
  if (x.rank() < 3 || x.rank() > 5)
    throw bad_input("it gets the shape {}, but takes one to three spatial axes", format_shape(x.shape()));
  for (Index axis = 1; axis < x.rank(); ++axis) x.require_within_sample(axis);
  const Shape shape = x.shape();
  return {shape.begin() + 2, shape.end()};
}

std::vector<Sliding> sliding_of(const Node& node, const Shape& kernel) {
  const Shape inputs = spatial_shape(node.input(0));
  const std::size_t rank = inputs.size();
  const Shape strides = node.integers("strides", Shape(rank, 1)),
              dilations = node.integers("dilations", Shape(rank, 1)),
              pads = node.integers("pads", Shape(2 * rank, 0));
  const auto fits = [](const Shape& numbers, std::size_t count, Index least) {
    return numbers.size() == count && std::ranges::min(numbers) >= least &&
           std::ranges::max(numbers) <= kLargestWindow;
  };
  if (!fits(kernel, rank, 1) || !fits(strides, rank, 1) || !fits(dilations, rank, 1) ||
      !fits(pads, 2 * rank, 0) || element_count(kernel) > kLargestWindow)
    throw bad_input("its kernel, strides, dilations and pads do not fit the shape {}",
                    format_shape(node.input(0).shape()));
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  std::vector<Sliding> axes;
  for (std::size_t i = 0; i < rank; ++i) {
    Sliding& axis = axes.emplace_back(Sliding{kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]});
    const Index needed = (divide_up(inputs[i], axis.stride) - 1) * axis.stride + axis.span() - inputs[i];
    if (auto_pad.starts_with("SAME"))
      axis.share_padding(std::max<Index>(needed, 0), auto_pad == "SAME_LOWER");
  }
  return axes;
}

Error window_too_large(const OnnxTensor& x) {
  return bad_input("its window does not fit into the shape {}", format_shape(x.shape()));
}

/// Applies a layer to x with its channels last. Where a sample has several images, as the frames of a video,
/// they become an axis of depth along which the window does nothing.
OnnxTensor slide(Graph& graph, const OnnxTensor& x, std::vector<WindowAxis> axes,
                 const std::function<Value(const Value&, const Window&)>& layer) {
  Shape order = axes_ending_in(x.rank(), {1}), shape = x.sample_shape();
  shape[0] > 1 ? void(axes.insert(axes.begin(), {shape[0]})) : void(order.erase(order.begin()));
  if (axes.size() > 3) throw bad_input("a sample may have only one volume");
  if (std::ranges::any_of(axes, [](const WindowAxis& axis) { return axis.output < 1; }))
    throw window_too_large(x);
  axes.insert(axes.begin(), 3 - axes.size(), {});
  checked_size({axes[0].output, axes[1].output, axes[2].output});
  checked_size({axes[0].input, axes[1].input, axes[2].input});
  const Value y = layer(x.to_value(graph, order), {axes[0], axes[1], axes[2]});
  for (std::size_t i = 0; i < order.size(); ++i) shape[order[i]] = y.shape[i];
  return OnnxTensor::of(y, shape, order, x.batch);
}

/// A convolution's weight and bias, checked against its input.
struct Filters {
  Filters(const Node& node, bool is_transposed) : groups(node.integer("group", 1)) {
    const Shape x = node.input(0).shape(), weight = node.input(1).shape();
    spatial_shape(node.input(0));
    if (weight.size() != x.size() || groups < 1 || groups > x[1] || element_count(weight) == 0 ||
        weight[0] % groups != 0 || x[1] != (is_transposed ? weight[0] : weight[1] * groups))
      throw bad_input("its weight of the shape {} does not fit the input {}", format_shape(weight),
                      format_shape(x));
    kernel.assign(weight.begin() + 2, weight.end());
    node.attribute("kernel_shape");
    channels = is_transposed ? weight[1] * groups : weight[0];
    parameters.push_back(layer_parameter(node.input(1), element_count(weight)));
    // The newer exporter writes zeros for a layer without a bias.
    if (node.has_input(2) && node.input(2).uniform_value() != 0)
      parameters.push_back(layer_parameter(node.input(2), channels));
  }

  Index groups, channels;
  Shape kernel;
  std::vector<Parameter> parameters;
};

OnnxTensor import_conv(const Node& node) {
  const Filters filters(node, false);
  OnnxTensor x = node.input(0);
  std::vector<WindowAxis> axes;
  for (const Sliding& s : sliding_of(node, filters.kernel)) {
    const Index axis = 2 + std::ssize(axes), both = std::min(s.before, s.after);
    x = padded(node.graph, x, axis, s.before - both, s.after - both, 0);
    axes.push_back({x.shape()[axis], s.kernel, s.stride, both, s.dilation});
  }
  return slide(node.graph, x, axes, [&](const Value& value, const Window& window) {
    return conv(value, window, filters.channels, filters.groups, filters.parameters);
  });
}

OnnxTensor import_conv_transpose(const Node& node) {
  Filters filters(node, true);
  const Shape inputs = spatial_shape(node.input(0));
  const Shape extra = node.integers("output_padding", Shape(inputs.size(), 0)),
              wanted = node.integers("output_shape");
  if (extra.size() != inputs.size() || (!wanted.empty() && wanted.size() != inputs.size()))
    throw bad_input("its output_padding or output_shape has the wrong length");
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  std::vector<Sliding> sliding = sliding_of(node, filters.kernel);
  std::vector<WindowAxis> axes;
  bool is_plain = true;  // As PyTorch's are: the gradient of a convolution with one padding.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Sliding& s = sliding[i];
    const Index full = (inputs[i] - 1) * s.stride + s.span();
    if (!wanted.empty() || auto_pad.starts_with("SAME"))
      s.share_padding(full + extra[i] - (wanted.empty() ? inputs[i] * s.stride : wanted[i]),
                      auto_pad != "SAME_UPPER");
    s.after -= extra[i];
    is_plain = is_plain && s.before >= 0 && s.after <= s.before && s.before - s.after < s.stride;
    if (full - s.before - s.after < 1) throw window_too_large(node.input(0));
    axes.push_back({full, s.kernel, s.stride, 0, s.dilation});
  }
  for (std::size_t i = 0; is_plain && i < axes.size(); ++i) {
    const Sliding& s = sliding[i];
    axes[i] = {axes[i].input - s.before - s.after, s.kernel, s.stride, s.before, s.dilation};
  }
  if (!is_plain) filters.parameters.resize(1);
  OnnxTensor y = slide(node.graph, node.input(0), axes, [&](const Value& value, const Window& window) {
    return conv_transpose(value, window, filters.channels, filters.groups, filters.parameters);
  });
  if (is_plain) return y;
  for (Index i = 0; i < std::ssize(axes); ++i)
    y = padded(node.graph, y, 2 + i, -sliding[i].before, -sliding[i].after, 0);
  Shape by_channel(y.rank() - 1, 1);
  by_channel[0] = filters.channels;
  return node.has_input(2) ? elementwise(node.graph, Binary::add, y, node.input(2).reshaped(by_channel)) : y;
}

OnnxTensor import_pool(const Node& node) {
  const OnnxTensor& x = node.input(0);
  const bool is_max = node.type() == "MaxPool", rounds_up = node.integer("ceil_mode", 0) != 0;
  const bool counts_padding = !is_max && node.integer("count_include_pad", 0) != 0;
  std::vector<WindowAxis> axes;
  // The kernel divides by the whole window. These make up for the positions that do not count.
  OnnxTensor correction = OnnxTensor::scalar(1);
  for (const Sliding& s : sliding_of(node, node.integers("kernel_shape"))) {
    const Index input = x.shape()[2 + axes.size()], room = input + s.before + s.after - s.span();
    if (room + (rounds_up ? s.stride - 1 : 0) < 0) throw window_too_large(x);
    Index outputs = (room + (rounds_up ? s.stride - 1 : 0)) / s.stride + 1;
    if (rounds_up && (outputs - 1) * s.stride >= input + s.before) --outputs;
    if (outputs > 1 << 24 || s.before >= s.span() || s.after >= s.span() || s.dilation > input)
      throw window_too_large(x);
    const Range counted = counts_padding ? Range{-s.before, input + s.before + s.after} : Range{0, input};
    if (!is_max && counts_padding && s.dilation > 1 && (outputs - 1) * s.stride > room) {
      throw bad_input(
          "ONNX and ONNX Runtime disagree on its last window. Drop ceil_mode, count_include_pad or the "
          "dilations");
    }
    std::vector<double> factors(outputs);
    for (Index i = 0; i < outputs; ++i) {
      const Index start = i * s.stride - s.before;
      const Range inside = counted.overlap({start, s.span()});
      const Index taps =
          divide_up(inside.end() - start, s.dilation) - divide_up(inside.first - start, s.dilation);
      factors[i] = static_cast<double>(s.kernel) / static_cast<double>(std::max<Index>(taps, 1));
    }
    Shape along(x.rank() - 2 - axes.size(), 1);
    along[0] = outputs;
    if (!is_max && std::ranges::count(factors, 1) < outputs)
      correction =
          elementwise(node.graph, Binary::multiply, correction, OnnxTensor::constant(factors, along));
    axes.push_back({input, s.kernel, s.stride, s.before, s.dilation, outputs});
  }
  OnnxTensor y = slide(node.graph, x, axes, is_max ? max_pool_over : avg_pool_over);
  return correction.rank() == 0 ? y : elementwise(node.graph, Binary::multiply, y, correction);
}

OnnxTensor import_global_pool(const Node& node) {
  const OnnxTensor& x = node.input(0);
  Shape axes = all_axes(2 + std::ssize(spatial_shape(x)));
  axes.erase(axes.begin(), axes.begin() + 2);
  return node.type() == "GlobalMaxPool" ? max_along(node.graph, x, axes)
                                        : sum_along(node.graph, x, axes, true);
}

}  // namespace

OperatorTable window_operators() {
  return {{"AveragePool", {import_pool}},
          {"Conv", {import_conv}},
          {"ConvTranspose", {import_conv_transpose}},
          {"GlobalAveragePool", {import_global_pool}},
          {"GlobalMaxPool", {import_global_pool}},
          {"MaxPool", {import_pool}}};
}

}  // namespace codistill::importing
