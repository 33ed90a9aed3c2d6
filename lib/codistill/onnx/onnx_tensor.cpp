#include "codistill/onnx/onnx_tensor.hpp"

#include <cmath>
#include <numeric>

#include "codistill/core/text.hpp"

namespace codistill::importing {
namespace {

constexpr Index kLargestConstant = 1 << 25;
constexpr std::size_t kMostAxes = StridedLoops::kMostAxes - 1;

}  // namespace

Shape all_axes(Index rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape axes_ending_in(Index rank, const Shape& last) {
  Shape axes = all_axes(rank);
  std::erase_if(axes, [&](Index axis) { return std::ranges::count(last, axis) > 0; });
  axes.insert(axes.end(), last.begin(), last.end());
  return axes;
}

Shape inverse_of(const Shape& order) {
  Shape inverse(order.size());
  for (Index axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

Shape extents_of(const Shape& shape, const Shape& axes) {
  Shape extents;
  for (const Index axis : axes) extents.push_back(shape.at(axis));
  return extents;
}

Index checked_size(const Shape& shape) {
  double size = 1;
  for (const Index extent : shape)
    size *= extent < 0 ? INFINITY : static_cast<double>(std::max<Index>(extent, 1));
  if (shape.size() > kMostAxes)
    throw bad_input("a tensor has {} axes, but the limit is {}", shape.size(), kMostAxes);
  if (size > 1e11)
    throw bad_input("a tensor would have the shape {}, which no memory holds", format_shape(shape));
  return element_count(shape);
}

Error mixes_samples() {
  return bad_input(
      "it combines the samples of a batch, or treats them differently, which only a batch norm with running "
      "statistics may do. If your model does neither, export it with optimize=False");
}

OnnxTensor OnnxTensor::constant(std::vector<double> values, const Shape& shape, Type type) {
  if (checked_size(shape) != std::ssize(values))
    throw bad_input("a tensor of the shape {} has {}", format_shape(shape),
                    counted(std::ssize(values), "value"));
  OnnxTensor operand;
  operand.source_ = std::make_shared<const std::vector<double>>(std::move(values));
  operand.type = type;
  operand.lay_out(shape, all_axes(std::ssize(shape)));
  return operand;
}

OnnxTensor OnnxTensor::weight(Graph& graph, Parameter parameter) {
  OnnxTensor operand;
  if (checked_size(parameter.shape) == 0) throw bad_input("the weight {} is empty", parameter.name);
  operand.lay_out(parameter.shape, all_axes(std::ssize(parameter.shape)));
  operand.source_ = Weight{&graph, std::move(parameter)};
  return operand;
}

OnnxTensor OnnxTensor::of(const Value& value, const Shape& sample_shape, const Shape& order,
                          std::optional<Batch> batch) {
  OnnxTensor operand;
  checked_size(sample_shape);
  operand.source_ = value;
  operand.batch = batch;
  operand.lay_out(sample_shape, order);
  return operand;
}

void OnnxTensor::lay_out(const Shape& shape, const Shape& order) {
  axes_.assign(shape.size(), {});
  Index stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= shape[*axis++]) {
    if (shape[*axis] != 1) axes_[*axis] = {{shape[*axis], stride}};
  }
}

Shape OnnxTensor::sample_shape() const {
  Shape shape;
  for (const Axis& axis : axes_) {
    Index& extent = shape.emplace_back(1);
    for (const Factor& factor : axis) extent *= factor.extent;
  }
  return shape;
}

Shape OnnxTensor::shape() const {
  Shape shape = sample_shape();
  if (batch) shape[batch->axis] *= batch->size;
  return shape;
}

bool OnnxTensor::repeats_along(Index axis) const {
  return std::ranges::all_of(axes_[axis],
                             [](Factor factor) { return factor.stride == 0 && factor.extent > 0; });
}

void OnnxTensor::require_within_sample(Index axis) const {
  if (batch && batch->axis == axis) throw mixes_samples();
}

Shape OnnxTensor::storage_order() const {
  Shape order = all_axes(rank());
  std::erase_if(order, [&](Index axis) { return axes_[axis].empty(); });
  std::ranges::stable_sort(order, std::greater(), [&](Index axis) { return axes_[axis].front().stride; });
  return order;
}

OnnxTensor OnnxTensor::transposed(const Shape& order) const {
  if (!std::ranges::is_permutation(order, all_axes(rank())))
    throw bad_input("{} is no order of {} axes", format_shape(order), rank());
  OnnxTensor result = *this;
  for (Index axis = 0; axis < rank(); ++axis) {
    result.axes_[axis] = axes_[order[axis]];
    if (batch && batch->axis == order[axis]) result.batch->axis = axis;
  }
  return result;
}

OnnxTensor OnnxTensor::reshaped(const Shape& shape) const {
  const Shape own = this->shape();
  if (checked_size(shape) != element_count(own))
    throw bad_input("a tensor of the shape {} cannot get the shape {}", format_shape(own),
                    format_shape(shape));
  if (element_count(own) == 0) return constant({}, shape, type);
  OnnxTensor result = *this;
  Shape of_sample = shape;
  if (batch) {
    // In row-major order, so many elements lie between one sample and the next. One axis must span that step.
    const Index step = batch->inner * element_count({own.begin() + batch->axis + 1, own.end()});
    Index axis = std::ssize(shape) - 1, behind = 1;
    while (behind * shape[axis] <= step) behind *= shape[axis--];
    if (step % behind != 0 || behind * shape[axis] % (step * batch->size) != 0) throw mixes_samples();
    result.batch = {batch->size, axis, step / behind};
    of_sample[axis] /= batch->size;
  }
  if (!regrouped(of_sample)) {
    const std::optional<Batch> batch_axis = result.batch;
    result = dense();
    result.batch = batch_axis;
  }
  result.axes_ = result.regrouped(of_sample).value();
  return result;
}

std::optional<std::vector<OnnxTensor::Axis>> OnnxTensor::regrouped(const Shape& sample_shape) const {
  std::vector<Factor> rest;
  for (const Axis& axis : axes_) {
    for (const Factor& factor : axis) {
      const bool continues = !rest.empty() && rest.back().stride == factor.extent * factor.stride;
      continues ? void(rest.back() = {rest.back().extent * factor.extent, factor.stride})
                : rest.push_back(factor);
    }
  }
  std::vector<Axis> axes;
  auto next = rest.begin();
  for (Index wanted : sample_shape) {
    Axis& axis = axes.emplace_back();
    while (wanted > 1) {
      const Index taken = std::min(wanted, next->extent);
      if (wanted % taken != 0 || next->extent % taken != 0) return std::nullopt;
      next->extent /= taken;
      wanted /= taken;
      axis.push_back({taken, next->stride * next->extent});
      if (next->extent == 1) ++next;
    }
  }
  return axes;
}

OnnxTensor OnnxTensor::with_rank(Index new_rank) const {
  OnnxTensor result = *this;
  const Index added = std::max<Index>(new_rank - rank(), 0);
  result.axes_.insert(result.axes_.begin(), added, {});
  if (batch) result.batch->axis += added;
  return result;
}

OnnxTensor OnnxTensor::sliced(Index axis, Index first, Index count, Index step) const {
  Shape extents = sample_shape();
  require_within_sample(axis);
  if (count == extents[axis]) return *this;
  extents[axis] = count;
  if (element_count(extents) == 0) {
    if (batch) extents[batch->axis] *= batch->size;
    return constant({}, extents, type);
  }
  OnnxTensor result = axes_[axis].size() > 1 && !repeats_along(axis) ? dense() : *this;
  const Index stride = result.axes_[axis].front().stride;
  result.offset_ += first * stride;
  result.axes_[axis] = count == 1 ? Axis() : Axis{{count, stride * step}};
  return result;
}

OnnxTensor OnnxTensor::compact() const {
  OnnxTensor x = *this;
  for (Index axis = 0; axis < rank(); ++axis) {
    if (x.repeats_along(axis) && (!batch || batch->axis != axis)) x = x.sliced(axis, 0, 1);
  }
  return x;
}

OnnxTensor OnnxTensor::tiled(Index axis, Index times) const {
  if (times == 1) return *this;
  require_within_sample(axis);
  Shape extents = shape();
  checked_size({checked_size(extents), times});
  extents[axis] *= times;
  if (element_count(extents) == 0) return constant({}, extents, type);
  OnnxTensor result = *this;
  result.axes_[axis].insert(result.axes_[axis].begin(), {times, 0});
  return result;
}

OnnxTensor OnnxTensor::expanded(const Shape& to) const {
  OnnxTensor result = *this;
  const Shape own = sample_shape();
  for (Index axis = 0; axis < rank(); ++axis) {
    if (own[axis] != to[axis] && own[axis] != 1)
      throw bad_input("the shape {} cannot be broadcast to {}", format_shape(own), format_shape(to));
    if (own[axis] != to[axis]) result.axes_[axis] = {{to[axis], 0}};
  }
  return checked_size(to) == 0 ? constant({}, to, type) : result;
}

OnnxTensor OnnxTensor::for_one_sample(Batch batch_axis) const {
  Shape extents = shape();
  if (batch && batch != batch_axis) throw mixes_samples();
  if (batch || extents[batch_axis.axis] == 1) return *this;
  if (extents[batch_axis.axis] % (batch_axis.size * batch_axis.inner) != 0) throw mixes_samples();
  const Index outer = element_count({extents.begin(), extents.begin() + batch_axis.axis}) *
                      extents[batch_axis.axis] / batch_axis.size / batch_axis.inner;
  const OnnxTensor split = reshaped(
      {outer, batch_axis.size, element_count(extents) / std::max<Index>(outer, 1) / batch_axis.size});
  const OnnxTensor first = split.sliced(1, 0, 1);
  if (!split.repeats_along(1) && (!is_constant() || first.tiled(1, batch_axis.size).values() != values()))
    throw mixes_samples();
  extents[batch_axis.axis] /= batch_axis.size;
  return first.reshaped(extents);
}

StridedView OnnxTensor::view_in(const Shape& order) const {
  StridedView view{offset_};
  for (const Index axis : order) {
    for (const Factor& factor : axes_.at(axis)) {
      view.extents.push_back(factor.extent);
      view.strides.push_back(factor.stride);
    }
  }
  if (view.extents.empty()) view = {offset_, {1}, {0}};
  checked_size(view.extents);
  return view;
}

OnnxTensor OnnxTensor::dense() const {
  if (is_constant()) return constant(values(), sample_shape(), type);
  Graph& graph = is_deferred() ? graph_of_deferred()
                 : is_value()  ? *std::get<Value>(source_).graph
                               : *std::get<Weight>(source_).graph;
  OnnxTensor result = of(to_value(graph, all_axes(rank())), sample_shape(), all_axes(rank()), batch);
  result.type = type;
  return result;
}

std::vector<double> OnnxTensor::values() const {
  if (!is_constant())
    throw bad_input("it needs a constant, but gets a tensor that depends on the input or on a weight");
  const StridedView view = view_in(all_axes(rank()));
  if (element_count(view.extents) > kLargestConstant) {
    throw bad_input("a constant has the shape {}, but the limit is {} values", format_shape(shape()),
                    format_count(kLargestConstant));
  }
  std::vector<double> values(element_count(view.extents));
  for (Index i = 0; i < std::ssize(values); ++i) {
    Index at = view.offset;
    for (Index axis = std::ssize(view.extents) - 1, rest = i; axis >= 0; rest /= view.extents[axis--])
      at += rest % view.extents[axis] * view.strides[axis];
    values[i] = std::get<Constant>(source_)->at(at);
  }
  return values;
}

// Exporters write the largest int64 for "to the end". Clamped, it still says so, and sums cannot overflow.
Shape OnnxTensor::integers() const {
  Shape numbers;
  for (const double value : values())
    numbers.push_back(std::isnan(value) ? 0 : static_cast<Index>(std::clamp(value, -1e15, 1e15)));
  return numbers;
}

std::optional<double> OnnxTensor::uniform_value() const {
  if (!is_constant()) return std::nullopt;
  const std::vector<double> all = compact().values();
  return !all.empty() && std::ranges::count(all, all[0]) == std::ssize(all) ? std::optional(all[0])
                                                                            : std::nullopt;
}

std::optional<Parameter> OnnxTensor::as_parameter() const {
  if (is_constant()) {
    const std::vector<double> all = values();
    return constant_parameter({all.begin(), all.end()});
  }
  const auto* own = std::get_if<Weight>(&source_);
  if (own == nullptr || !view_in(all_axes(rank())).is_all_of(element_count(own->parameter.shape)))
    return std::nullopt;
  return own->parameter;
}

Value OnnxTensor::to_value(Graph& graph, const Shape& order) const {
  Shape extents = extents_of(sample_shape(), order);
  if (extents.empty()) extents = {1};
  if (element_count(sample_shape()) == 0)
    throw bad_input("a tensor of the shape {} is empty", format_shape(shape()));
  if (element_count(extents) != element_count(sample_shape())) throw std::logic_error("an axis was left out");
  if (is_deferred()) return reshape(compute_view(view_in(order)), extents);
  if (is_value()) return reshape(copy_view(std::get<Value>(source_), view_in(order)), extents);
  if (!is_constant())
    return reshape(copy_view(graph, std::get<Weight>(source_).parameter, view_in(order)), extents);
  const Parameter in_order = transposed(axes_ending_in(rank(), order)).as_parameter().value();
  return copy_view(graph, in_order, {0, extents, strides_of(extents)});
}

}  // namespace codistill::importing
