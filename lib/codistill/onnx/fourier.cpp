#include <cmath>
#include <numbers>

#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// DFT as a product with a matrix. A Fourier layer keeps few modes, so the matrix gets only the columns that
// are read later, and only the rows of inputs that can be other than 0.
namespace codistill::importing {
namespace {

/// The positions along an axis where a tensor may be other than 0. Nothing stands for all.
using Support = std::optional<std::set<Index>>;

Support united(Support a, const Support& b, Index shift_of_b = 0) {
  if (!a || !b) return std::nullopt;
  for (const Index position : *b) a->insert(position + shift_of_b);
  return a;
}

Support first_positions(Index count) {
  const Shape all = all_axes(count);
  return std::set(all.begin(), all.end());
}

Index axis_of_dft(const Node& node) {
  const Index rank = node.input(0).rank();
  const Index axis =
      axis_in(node.opset < 20 ? node.integer("axis", 1)
                              : static_cast<Index>(std::clamp(node.real(2, "", -2), -99.0, 99.0)),
              rank);
  if (axis == rank - 1 || node.input(0).shape().back() > 2)
    throw bad_input("its last axis must hold the real and any imaginary part");
  return axis;
}

/// Follows a tensor back to where zeros were put around the kept modes.
class SupportFinder {
 public:
  Support of(const Node& reader, int input, Index axis) {
    const OnnxTensor& x = reader.input(input);
    if (x.is_constant()) return x.uniform_value() == 0.0 ? Support(std::in_place) : std::nullopt;
    const std::optional<Node> node = --visits_left_ > 0 ? reader.writer_of(input) : std::nullopt;
    if (!node) return std::nullopt;
    const std::string& type = node->type();
    if (type == "Pad") return of_pad(*node, axis);
    if (type == "Concat") return of_concat(*node, axis);
    if (type == "ScatterND") return of_scatter(*node, axis);
    if (type == "Transpose")
      return node->integers("perm").empty() ? std::nullopt
                                            : of(*node, 0, axis_in(node->integers("perm")[axis], x.rank()));
    return keeps_positions(*node, x.shape(), axis) ? of(*node, 0, axis) : std::nullopt;
  }

 private:
  static bool keeps_positions(const Node& node, const Shape& shape, Index axis) {
    const std::string& type = node.type();
    if (type == "Identity" || type == "Cast" || type == "CastLike") return true;
    if (type == "DFT") return axis != axis_of_dft(node) && axis + 1 < std::ssize(shape);
    if (type == "Mul" || type == "Div") return node.input(1).is_constant() && node.input(0).shape() == shape;
    if (type == "Slice")
      return node.input(0).shape()[axis] == shape[axis] &&
             std::ranges::all_of(node.integers(4, "steps"), [](Index step) { return step > 0; });
    if (type != "Unsqueeze" && type != "Reshape") return false;
    const Shape before = node.input(0).shape();
    return axis < std::ssize(before) && std::equal(shape.begin(), shape.begin() + axis + 1, before.begin());
  }

  Support of_pad(const Node& pad, Index axis) {
    const Shape pads = pad.integers(1, "pads");
    if (pad.text("mode", "constant") != "constant" || pad.real(2, "value", 0) != 0 || pad.has_input(3))
      return std::nullopt;
    const Support inner = of(pad, 0, axis);
    return united(Support(std::in_place), inner ? inner : first_positions(pad.input(0).shape()[axis]),
                  pads[axis]);
  }

  Support of_concat(const Node& concat, Index axis) {
    const bool is_along = axis_in(concat.integer("axis", 1), concat.input(0).rank()) == axis;
    Support all(std::in_place);
    for (Index first = 0, i = 0; i < concat.input_count(); ++i) {
      const Index extent = concat.input(static_cast<int>(i)).shape()[axis];
      const Support own = of(concat, static_cast<int>(i), axis);
      all = united(all, own ? own : first_positions(extent), first);
      first += is_along ? extent : 0;
    }
    return all;
  }

  Support of_scatter(const Node& scatter, Index axis) {
    const OnnxTensor& indices = scatter.input(1);
    if (indices.rank() != 2 || indices.shape()[1] != 1) return std::nullopt;
    if (axis > 0) return united(of(scatter, 0, axis), of(scatter, 2, axis));
    std::set<Index> written;
    for (const Index index : indices.integers()) written.insert(index_in(index, scatter.input(0).shape()[0]));
    return united(of(scatter, 0, axis), written);
  }

  int visits_left_ = 10'000;
};

struct Transform {
  /// [inputs, their parts, outputs, their parts], where the parts are the real and any imaginary one.
  OnnxTensor matrix(const Shape& inputs, Range outputs) const {
    const Shape shape{std::ssize(inputs) * input_parts, outputs.count * output_parts()};
    if (checked_size(shape) > 1 << 25)
      throw bad_input("a DFT from {} values to {} is too large. Keep fewer modes",
                      format_count(std::ssize(inputs)), format_count(outputs.count));
    std::vector<double> values;
    for (const Index input : inputs) {
      // A real signal's other modes mirror these.
      const double copies = gives_real() && input > 0 && 2 * input < length ? 2 : 1;
      const double size = is_inverse ? copies / static_cast<double>(length) : 1;
      for (Index part = 0; part < input_parts; ++part) {
        for (Index output = outputs.first; output < outputs.end(); ++output) {
          const double angle = (is_inverse ? 2 : -2) * std::numbers::pi *
                               static_cast<double>(input * output % length) / static_cast<double>(length);
          values.push_back(size * (part == 0 ? std::cos(angle) : -std::sin(angle)));
          if (!gives_real()) values.push_back(size * (part == 0 ? std::sin(angle) : std::cos(angle)));
        }
      }
    }
    return OnnxTensor::constant(std::move(values), shape);
  }

  bool gives_real() const { return is_inverse && is_one_sided; }
  Index output_parts() const { return gives_real() ? 1 : 2; }
  Index read_inputs() const { return gives_real() ? length / 2 + 1 : length; }
  Index output_count() const { return is_one_sided && !is_inverse ? length / 2 + 1 : length; }

  bool is_inverse, is_one_sided;
  Index input_parts, length;
};

OnnxTensor import_dft(const Node& node) {
  const OnnxTensor& x = node.input(0);
  const Index axis = axis_of_dft(node), rank = x.rank(), extent = x.shape()[axis];
  for (const Index used : {axis, rank - 1}) x.require_within_sample(used);
  Transform transform{node.integer("inverse", 0) != 0, node.integer("onesided", 0) != 0, x.shape().back(),
                      extent};
  const double length =
      node.real(1, "", static_cast<double>(transform.gives_real() ? 2 * (extent - 1) : extent));
  if (!(length >= 1 && length <= 1 << 22) || extent > 1 << 22 || element_count(x.shape()) == 0)
    throw bad_input("its length must be from 1 to {}", format_count(1 << 22));
  transform.length = static_cast<Index>(length);

  Shape inputs = all_axes(std::min(extent, transform.read_inputs()));
  if (const Support support = SupportFinder().of(node, 0, axis))
    std::erase_if(inputs, [&](Index input) { return input > 0 && !support->contains(input); });
  Shape shape = x.sample_shape();
  shape[axis] = transform.output_count();
  shape.back() = transform.output_parts();
  return x.deferring(node.graph, shape, [=, &graph = node.graph](std::vector<Range> box) {
    const Range outputs = std::exchange(box[axis], {0, extent});
    box.back() = {0, transform.input_parts};
    const Shape order = axes_ending_in(rank, {axis, rank - 1});
    const OnnxTensor read = take(graph, x.cut_to(box), axis, inputs).transposed(order);
    Shape rows = read.shape();
    rows.pop_back();
    rows.back() *= transform.input_parts;
    const OnnxTensor y = product(graph, read.reshaped(rows), transform.matrix(inputs, outputs));
    rows.back() = outputs.count;
    rows.push_back(transform.output_parts());
    return y.reshaped(rows).transposed(inverse_of(order));
  });
}

}  // namespace

OperatorTable fourier_operators() { return {{"DFT", {import_dft, 1}}}; }

}  // namespace codistill::importing
