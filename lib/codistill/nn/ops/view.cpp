#include <numeric>

#include "codistill/compute/strided.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// Copies a StridedView of its input, or of a parameter, which each sample then gets.
class View final : public Operator {
 public:
  View(StridedView view, Index source_size, bool of_parameter)
      : view_(std::move(view)),
        loops_(loops_over(view_.extents, view_.strides, strides_of(view_.extents))),
        source_size_(source_size),
        of_parameter_(of_parameter) {}

  const char* name() const override { return "copy"; }
  Autocast autocast() const override {
    return of_parameter_ ? Autocast{.converts_inputs = true} : Autocast{Autocast::widest};
  }

  Index workspace_size(const WorkspaceQuery& query) const override {
    return of_parameter_ && query.is_training ? loops_.size() : 0;
  }

  void forward(const OperatorCall& call) const override {
    const ConstTypedPointer source =
        of_parameter_ ? ConstTypedPointer(call.parameters[0].data()) : call.inputs[0].data();
    copy_strided(loops_.within({call.batch, of_parameter_ ? 0 : source_size_, loops_.size()}),
                 source + view_.offset, call.output.data(), false);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& result = of_parameter_ ? gradients.parameters[0] : gradients.inputs[0];
    if (result.values.empty()) return;
    const TypedSpan gradient =
        of_parameter_ ? TypedSpan(call.workspace.first(loops_.size())) : gradients.output;
    if (of_parameter_) sum_columns(gradients.output, gradient.floats(), false);
    Index reached = 1;
    for (int i = 0; i < loops_.count; ++i) reached *= loops_.axes[i].first == 0 ? 1 : loops_.axes[i].extent;
    if (reached < source_size_ && !result.accumulate) zero(result.values);
    copy_strided(loops_.within({result.values.size() / source_size_, source_size_, loops_.size()}).swapped(),
                 gradient.data(), result.values.data() + view_.offset, result.accumulate);
  }

  /// The source is cut into the view's axes by falling stride, and these are then permuted and broadcast.
  std::string to_onnx(OnnxBuilder& onnx) const override {
    const Index rank = std::ssize(view_.extents);
    Shape by_stride(rank), order(rank), nested, unbroadcast;
    std::iota(by_stride.begin(), by_stride.end(), 0);
    const auto extent_of = [&](Index axis) { return view_.strides[axis] == 0 ? 1 : view_.extents[axis]; };
    std::ranges::stable_sort(by_stride, std::greater(), [&](Index axis) { return view_.strides[axis]; });
    for (Index index = 0; index < rank; ++index) {
      order[by_stride[index]] = index;
      nested.push_back(extent_of(by_stride[index]));
      unbroadcast.push_back(extent_of(index));
    }
    Shape shape = of_parameter_ ? Shape{source_size_} : onnx.input_shape();
    std::string x = of_parameter_ ? for_each_sample(onnx) : onnx.input();
    if (element_count(nested) < source_size_) x = select(onnx, x, by_stride, shape);
    x = onnx.permute(onnx.reshape(x, shape, nested), order);
    if (unbroadcast != view_.extents) x = onnx.add("Expand", {x, onnx.integers(view_.extents)});
    return onnx.reshape(x, view_.extents, onnx.output_shape());
  }

 private:
  /// [batch, source_size]
  std::string for_each_sample(OnnxBuilder& onnx) const {
    const std::string batch = onnx.add("Shape", {onnx.input()}, {{"end", Index{1}}});
    return onnx.add("Expand", {onnx.parameter(0, {1, source_size_}),
                               onnx.add("Concat", {batch, onnx.integers({1})}, {{"axis", Index{0}}})});
  }

  /// Leaves only the elements that the view has. Each axis in turn makes rows of its stride out of the rest.
  std::string select(OnnxBuilder& onnx, std::string x, const Shape& by_stride, Shape& shape) const {
    Index rows = 1, rest = source_size_, start = view_.offset;
    const auto take = [&](Index extent, Index stride) {
      x = onnx.reshape(x, shape, {rows, rest});
      const Index first = start / stride * stride, end = first + extent * stride;
      const bool is_aligned =
          rest % stride == 0 && end <= rest && start - first + span_below(stride) <= stride;
      const Index from = is_aligned ? first : start, count = extent * stride;
      if (from + count > rest) x = onnx.add("Pad", {x, onnx.integers({0, 0, 0, 0, 0, from + count - rest})});
      if (from > 0 || count < rest)
        x = onnx.add("Slice", {x, onnx.integers({from}), onnx.integers({from + count}), onnx.integers({2})});
      shape = {rows, count};
      rows *= extent;
      rest = stride;
      start -= from;
    };
    for (const Index axis : by_stride) {
      if (view_.strides[axis] > 0 && view_.extents[axis] > 1) take(view_.extents[axis], view_.strides[axis]);
    }
    if (rest > 1) take(1, 1);
    return x;
  }

  /// From the first to the last element of the axes with smaller strides.
  Index span_below(Index stride) const {
    Index span = 1;
    for (std::size_t i = 0; i < view_.extents.size(); ++i)
      span += view_.strides[i] < stride ? (view_.extents[i] - 1) * view_.strides[i] : 0;
    return span;
  }

  StridedView view_;
  StridedLoops loops_;  ///< Over one sample: in the source, and in the output.
  Index source_size_;
  bool of_parameter_;
};

Value rotate_axes(const Value& x, Index first) {
  StridedView view{0, x.shape, strides_of(x.shape)};
  std::rotate(view.extents.begin(), view.extents.begin() + first, view.extents.end());
  std::rotate(view.strides.begin(), view.strides.begin() + first, view.strides.end());
  return copy_view(x, view);
}

}  // namespace

bool StridedView::is_all_of(Index size) const {
  const StridedLoops loops = loops_over(extents, strides, strides_of(extents));
  return loops.size() == size && (loops.count == 0 || (loops.count == 1 && loops.axes[0].first == 1));
}

Value copy_view(const Value& x, const StridedView& view) {
  if (view.is_all_of(element_count(x.shape))) return reshape(x, view.extents);
  return x.graph->add(std::make_unique<View>(view, element_count(x.shape), false), {x}, view.extents);
}

// It takes the graph's input only for the size of the batch.
Value copy_view(Graph& graph, const Parameter& parameter, const StridedView& view) {
  return graph.add(std::make_unique<View>(view, element_count(parameter.shape), true),
                   {{&graph, 0, graph.inputs().front().shape}}, view.extents, {parameter});
}

Value to_channels_last(const Value& x) { return rotate_axes(x, 1); }
Value to_channels_first(const Value& x) { return rotate_axes(x, std::ssize(x.shape) - 1); }

}  // namespace codistill
