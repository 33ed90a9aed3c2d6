#pragma once

#include <optional>
#include <variant>

#include "codistill/core/error.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill::importing {

/// A tensor of an ONNX graph that is being imported: a view of a constant, a weight or a Value.
///
/// Transposing, reshaping, slicing and broadcasting only change the view. An operator then asks for the order
/// of axes that it needs, which costs a copy only if the data lies otherwise. So activations stay channels
/// last from one convolution to the next, although the file has them channels first.
///
/// A Value is one sample's tensor, but the file's tensors hold a whole batch, and not always as their first
/// axis. So the view describes one sample, and `batch` says where the samples are interleaved. A model with a
/// batch of 1 needs no such position.
class OnnxTensor {
 public:
  enum Type { real, integer, boolean };
  struct Batch {
    Index size, axis;
    Index inner = 1;  ///< The axis runs over [any outer part, size, inner].

    bool operator==(const Batch&) const = default;
  };

  static OnnxTensor constant(std::vector<double> values, const Shape& shape, Type type = real);
  static OnnxTensor scalar(double value, Type type = real) { return constant({value}, {}, type); }
  static OnnxTensor weight(Graph& graph, Parameter parameter);
  /// The Value's axes are these of `sample_shape`, in this order. All others are 1.
  static OnnxTensor of(const Value& value, const Shape& sample_shape, const Shape& order,
                       std::optional<Batch> batch);
  /// Gets a range for each axis of a sample. Those of the last axis and of the batch's are whole.
  using ComputePart = std::function<OnnxTensor(std::vector<Range>)>;
  /// A tensor that follows from this one, and of which only the boxes that are read get computed.
  OnnxTensor deferring(Graph& graph, const Shape& sample_shape, ComputePart compute) const;

  Index rank() const { return std::ssize(axes_); }
  Shape sample_shape() const;
  /// As the file sees it, with the batch.
  Shape shape() const;
  bool is_constant() const { return std::holds_alternative<Constant>(source_); }
  bool is_deferred() const { return std::holds_alternative<std::shared_ptr<Deferred>>(source_); }
  bool is_value() const { return std::holds_alternative<Value>(source_) || is_deferred(); }
  /// Whether all positions along the axis are the same element.
  bool repeats_along(Index axis) const;
  /// Bad input if an operator would combine several samples along it.
  void require_within_sample(Index axis) const;
  /// Its axes of more than one element, as they lie in memory.
  Shape storage_order() const;

  OnnxTensor transposed(const Shape& order) const;
  OnnxTensor reshaped(const Shape& shape) const;
  /// With leading axes of 1.
  OnnxTensor with_rank(Index rank) const;
  /// The step is positive.
  OnnxTensor sliced(Index axis, Index first, Index count, Index step = 1) const;
  OnnxTensor cut_to(const std::vector<Range>& box) const;
  /// With one element along each axis on which it only repeats.
  OnnxTensor compact() const;
  /// Repeats the whole axis so many times.
  OnnxTensor tiled(Index axis, Index times) const;
  /// Broadcasts it to a shape of one sample, which has its rank.
  OnnxTensor expanded(const Shape& sample_shape) const;
  /// For a tensor that is the same for all samples, but has been repeated for a batch in that position.
  OnnxTensor for_one_sample(Batch batch_axis) const;

  /// Of a constant, in row-major order. Any other tensor is bad input.
  std::vector<double> values() const;
  Shape integers() const;
  /// Only where it is a constant all of whose elements are equal.
  std::optional<double> uniform_value() const;
  /// Only where it is a constant, or a whole weight in its stored order.
  std::optional<Parameter> as_parameter() const;
  /// A dense Value whose axes are these, in this order. All others must be 1.
  Value to_value(Graph& graph, const Shape& order) const;

  Type type = real;
  std::optional<Batch> batch;

 private:
  struct Weight {
    Graph* graph;
    Parameter parameter;
  };
  struct Deferred;
  using Constant = std::shared_ptr<const std::vector<double>>;
  struct Factor {
    Index extent, stride;
  };
  /// An axis may run over several of the source's, the outermost first. One of a single element has none.
  using Axis = std::vector<Factor>;

  void lay_out(const Shape& shape, const Shape& order);
  StridedView view_in(const Shape& order) const;
  OnnxTensor dense() const;
  Graph& graph_of_deferred() const;
  Value compute_view(StridedView view) const;
  std::optional<std::vector<Axis>> regrouped(const Shape& sample_shape) const;

  std::variant<Constant, Weight, Value, std::shared_ptr<Deferred>> source_;
  std::vector<Axis> axes_;
  Index offset_ = 0;
};

/// 0, 1, ..., rank - 1.
Shape all_axes(Index rank);
/// The same with these moved to the end.
Shape axes_ending_in(Index rank, const Shape& last);
/// The order that undoes one.
Shape inverse_of(const Shape& order);
/// The extents along some axes.
Shape extents_of(const Shape& shape, const Shape& axes);
/// The elements of a shape that a file has asked for. Bad input if it is absurd.
Index checked_size(const Shape& shape);

Error mixes_samples();

}  // namespace codistill::importing
