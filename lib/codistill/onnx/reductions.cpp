#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Sums, means, products, maxima and the softmax.
namespace codistill::importing {
namespace {

OnnxTensor import_softmax(const Node& node) {
  const OnnxTensor& x = node.input(0);
  const Index axis = axis_in(node.integer("axis", node.opset < 13 ? 1 : -1), x.rank());
  Shape axes =
      all_axes(node.opset < 13 ? x.rank() : axis + 1);  // Older opsets take all axes from that one on.
  axes.erase(axes.begin(), axes.begin() + axis);
  const Index width = element_count(extents_of(x.shape(), axes));
  return map_value(node.graph, x, axes, [&](const Value& value) {
    const Value rows = axes.size() == 1 ? value : reshape(value, {element_count(value.shape) / width, width});
    return softmax(rows, node.type() == "LogSoftmax");
  });
}

using Reduction = std::function<OnnxTensor(Graph&, const OnnxTensor&, const Shape&)>;

OperatorImport reduction(const Reduction& reduce) {
  return {[reduce](const Node& node) {
            const OnnxTensor& x = node.input(0);
            Shape axes = axes_in(node.integers(1, "axes"), x.rank());
            if (node.integer("noop_with_empty_axes", 0) == 0 && axes.empty()) axes = all_axes(x.rank());
            OnnxTensor result = reduce(node.graph, x, axes);
            if (node.integer("keepdims", 1) != 0) return result;
            Shape kept = axes_ending_in(x.rank(), axes);
            kept.resize(kept.size() - axes.size());
            return result.reshaped(extents_of(result.shape(), kept));
          },
          1};
}

/// It multiplies the halves of an axis until one value is left, so a factor of 0 needs no special gradient.
OnnxTensor product_along(Graph& graph, OnnxTensor x, const Shape& axes) {
  for (const Index axis : axes) {
    x.require_within_sample(axis);
    if (x.shape()[axis] == 0) throw bad_input("it multiplies along an empty axis");
    while (x.shape()[axis] > 1) {
      const Index count = x.shape()[axis], half = count / 2;
      const OnnxTensor pairs =
          elementwise(graph, Binary::multiply, x.sliced(axis, 0, half), x.sliced(axis, half, half));
      x = count % 2 == 0 ? pairs : concatenate(graph, {pairs, x.sliced(axis, count - 1, 1)}, axis);
    }
  }
  return x;
}

/// As a product with a triangular matrix.
OnnxTensor import_cumulative_sum(const Node& node) {
  constexpr Index kLongest = 4096;
  const OnnxTensor& x = node.input(0);
  const Shape given = node.input(1).integers();
  const Index axis = axis_in(given.size() == 1 ? given[0] : x.rank(), x.rank()), count = x.shape()[axis];
  if (count > kLongest) throw bad_input("it adds up more than {} values", format_count(kLongest));
  const Index direction = node.integer("reverse", 0) != 0 ? -1 : 1,
              least = node.integer("exclusive", 0) != 0 ? 1 : 0;
  std::vector<double> ones(count * count);
  for (Index i = 0; i < count * count; ++i) ones[i] = direction * (i % count - i / count) >= least ? 1 : 0;
  const Shape order = axes_ending_in(x.rank(), {axis});
  OnnxTensor sums = product(node.graph, x.transposed(order), OnnxTensor::constant(ones, {count, count}))
                        .transposed(inverse_of(order));
  sums.type = x.type;
  return sums;
}

/// As in PyTorch, a norm of 0 passes no gradient on, where that of its square root would be infinite.
OnnxTensor root_of_squares(Graph& graph, const OnnxTensor& squares) {
  const OnnxTensor is_zero = elementwise(graph, Binary::equal, squares, OnnxTensor::scalar(0));
  const OnnxTensor root =
      elementwise(graph, {Unary::sqrt}, elementwise(graph, Binary::add, squares, is_zero));
  return where(graph, is_zero, OnnxTensor::scalar(0), root);
}

}  // namespace

OnnxTensor sum_along(Graph& graph, const OnnxTensor& x, const Shape& axes, bool is_mean) {
  Shape shape = x.sample_shape();
  for (const Index axis : axes) {
    x.require_within_sample(axis);
    shape[axis] = 1;
  }
  const Shape order = x.storage_order();
  const Value all = x.to_value(graph, order);
  return OnnxTensor::of(order.empty() ? all : sum_to(all, extents_of(shape, order), is_mean), shape, order,
                        x.batch);
}

// A max pooling over [the axes, all others].
OnnxTensor max_along(Graph& graph, const OnnxTensor& x, const Shape& axes) {
  Shape shape = x.sample_shape(), order = axes;
  const Index count = element_count(extents_of(shape, axes));
  if (count > 1 << 24)
    throw bad_input("it takes the maximum of {} values, which is too many", format_count(count));
  for (const Index axis : axes) {
    x.require_within_sample(axis);
    shape[axis] = 1;
  }
  for (const Index axis : x.storage_order()) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  const Value all = reshape(x.to_value(graph, order), {count, element_count(shape)});
  return OnnxTensor::of(max_pool_over(all, {.width = {count, count}}), shape, order, x.batch);
}

OperatorTable reduction_operators() {
  const auto sum = [](Graph& g, const OnnxTensor& x, const Shape& axes) {
    return sum_along(g, x, axes, false);
  };
  const auto mean = [](Graph& g, const OnnxTensor& x, const Shape& axes) {
    return sum_along(g, x, axes, true);
  };
  const auto squares = [=](Graph& g, const OnnxTensor& x, const Shape& axes) {
    return sum(g, elementwise(g, Binary::multiply, x, x), axes);
  };
  const auto after = [](Unary::Kind kind, const Reduction& reduce) {
    return [=](Graph& g, const OnnxTensor& x, const Shape& axes) {
      return reduce(g, elementwise(g, {kind}, x), axes);
    };
  };
  const auto then = [](const Reduction& reduce, Unary::Kind kind) {
    return [=](Graph& g, const OnnxTensor& x, const Shape& axes) {
      return elementwise(g, {kind}, reduce(g, x, axes));
    };
  };
  const auto log_sum_exp = [=](Graph& g, const OnnxTensor& x, const Shape& axes) {
    const OnnxTensor largest = max_along(g, x, axes);
    const OnnxTensor rest =
        then(after(Unary::exp, sum), Unary::log)(g, elementwise(g, Binary::subtract, x, largest), axes);
    return elementwise(g, Binary::add, rest, largest);
  };
  const auto norm = [=](Graph& g, const OnnxTensor& x, const Shape& axes) {
    return root_of_squares(g, squares(g, x, axes));
  };
  return {{"CumSum", {import_cumulative_sum, 1}},
          {"LogSoftmax", {import_softmax}},
          {"ReduceL1", reduction(after(Unary::abs, sum))},
          {"ReduceL2", reduction(norm)},
          {"ReduceLogSum", reduction(then(sum, Unary::log))},
          {"ReduceLogSumExp", reduction(log_sum_exp)},
          {"ReduceMax", reduction(max_along)},
          {"ReduceMean", reduction(mean)},
          {"ReduceMin", reduction(then(after(Unary::neg, max_along), Unary::neg))},
          {"ReduceProd", reduction(product_along)},
          {"ReduceSum", reduction(sum)},
          {"ReduceSumSquare", reduction(squares)},
          {"Softmax", {import_softmax}}};
}

}  // namespace codistill::importing
