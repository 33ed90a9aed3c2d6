#pragma once

#include <map>
#include <set>

#include "codistill/onnx/tensor_data.hpp"

namespace codistill::importing {

/// The tensors of an ONNX graph, as far as its nodes have been imported.
struct Tensors {
  Graph& graph;
  Index opset;
  std::string producer;  ///< "pytorch", "codistill", or empty for any other.
  /// Unless it is 0, a tensor that repeats so often along an axis has its batch there.
  Index repeated_batch;
  Index batch_size;
  bool is_loss;
  std::set<std::string> frozen = {};  ///< The initializers that --freeze names.
  /// A node that failed leaves its error, which matters only if the output depends on it.
  std::map<std::string, std::variant<OnnxTensor, Error>> by_name = {};
  std::map<std::string, const proto::NodeProto*> writers = {};
  std::map<std::string, int> readers = {};
};

/// One node, as the function that imports its operator sees it. What does not fit is bad input.
class Node {
 public:
  Node(const proto::NodeProto& message, const Tensors& tensors, int output_number = 0)
      : graph(tensors.graph),
        opset(tensors.opset),
        output(output_number),
        proto_(message),
        tensors_(tensors) {}

  const std::string& type() const { return proto_.op_type(); }
  const std::string& producer() const { return tensors_.producer; }
  const std::string& name() const { return proto_.name(); }
  Index batch_size() const { return tensors_.batch_size; }
  bool is_in_loss() const { return tensors_.is_loss; }
  bool is_frozen(int input) const {
    return has_input(input) && tensors_.frozen.contains(proto_.input(input));
  }
  int input_count() const { return proto_.input_size(); }
  int output_count() const { return proto_.output_size(); }
  bool has_input(int number) const { return number < input_count() && !proto_.input(number).empty(); }
  const OnnxTensor& input(int number) const;
  bool shares_input(int number, const Node& other, int others) const;
  /// The node that wrote an input, if it is of this type and nothing else reads that tensor.
  std::optional<Node> writer_of(int number, const std::string& type, bool may_share = false) const;
  /// Of any type, and whatever else reads it.
  std::optional<Node> writer_of(int number) const;
  /// The same for a node that has no result of its own.
  std::optional<Node> failed_writer_of(int number, const std::string& type) const;

  const proto::AttributeProto* attribute(const std::string& name) const;
  Index integer(const std::string& name, Index otherwise) const;
  double real(const std::string& name, double otherwise) const;
  std::string text(const std::string& name, const std::string& otherwise) const;
  Shape integers(const std::string& name, const Shape& otherwise = {}) const;
  /// What older opsets give as an attribute, and newer ones as an input.
  Shape integers(int number, const std::string& name) const;
  double real(int number, const std::string& name, double otherwise) const;
  /// An attribute that nothing has asked for may change the result, so it is refused.
  void require_all_attributes_read() const;

  Graph& graph;
  Index opset;
  int output;  ///< The one that is wanted.

 private:
  const proto::NodeProto& proto_;
  const Tensors& tensors_;
  mutable std::set<std::string> read_;
};

struct OperatorImport {
  static constexpr int kAllInputs = 1 << 30;

  std::function<OnnxTensor(const Node&)> import;
  /// So many inputs may hold trained weights. The others give sizes and settings, and must be constants.
  int weight_inputs = kAllInputs;
  bool takes_only_constants = false;
};
using OperatorTable = std::map<std::string, OperatorImport>;

const OperatorTable& operator_table();
// Its parts, each in a file of its own.
OperatorTable arithmetic_operators();
OperatorTable constant_operators();
OperatorTable dropout_operators();
OperatorTable fourier_operators();
OperatorTable indexing_operators();
OperatorTable loss_operators();
OperatorTable norm_operators();
OperatorTable product_operators();
OperatorTable reduction_operators();
OperatorTable resampling_operators();
OperatorTable scattering_operators();
OperatorTable shape_operators();
OperatorTable window_operators();

OnnxTensor import_attention(const Node& node);

/// "Conv (node "conv2d_1")".
std::string describe(const proto::NodeProto& node);

/// Counts a negative axis from the end.
Index axis_in(Index axis, Index rank);
Index index_in(Index index, Index extent);
/// Sorted. A repeated one is bad input.
Shape axes_in(Shape axes, Index rank);
Shape broadcast_shape(const Shape& a, const Shape& b);
/// Gives the operands one rank and one position of the batch, which it returns.
std::optional<OnnxTensor::Batch> align(std::vector<OnnxTensor>& operands);

// What several operators are made of. Constants are folded.
OnnxTensor elementwise(Graph& graph, Binary kind, const OnnxTensor& a, const OnnxTensor& b);
OnnxTensor elementwise(Graph& graph, Unary function, const OnnxTensor& x);
/// For a function that keeps a Value's shape. These axes come last in that Value.
OnnxTensor map_value(Graph& graph, const OnnxTensor& x, const Shape& last_axes,
                     const std::function<Value(const Value&)>& function);
OnnxTensor where(Graph& graph, const OnnxTensor& condition, const OnnxTensor& a, const OnnxTensor& b);
OnnxTensor scaled(Graph& graph, const OnnxTensor& x, double factor);
OnnxTensor with_last_axes_swapped(const OnnxTensor& x);
/// NumPy's matmul.
OnnxTensor product(Graph& graph, const OnnxTensor& a, const OnnxTensor& b);
/// It keeps the axes.
OnnxTensor sum_along(Graph& graph, const OnnxTensor& x, const Shape& axes, bool is_mean);
OnnxTensor max_along(Graph& graph, const OnnxTensor& x, const Shape& axes);
OnnxTensor concatenate(Graph& graph, std::vector<OnnxTensor> parts, Index axis);
OnnxTensor take(Graph& graph, const OnnxTensor& x, Index axis, const Shape& indices);
OnnxTensor resampled(Graph& graph, const OnnxTensor& x, Index axis, const SparseRows& rows);
OnnxTensor padded(Graph& graph, const OnnxTensor& x, Index axis, Index before, Index after, double value);
OnnxTensor with_axis_at(const OnnxTensor& x, Index axis);
/// Whether each of 0 to count - 1 is the index, along an axis on which the indices have one element.
OnnxTensor one_hot(Graph& graph, const OnnxTensor& indices, Index axis, Index count);
void require_alike_beside(Index axis, const OnnxTensor& data, const OnnxTensor& indices);
/// For a layer's weight or bias of so many elements.
Parameter layer_parameter(const OnnxTensor& operand, Index size);

// Exporters write some layers as several nodes. Each of these takes the last one, and returns nothing if it
// ends no such layer. The earlier nodes are then left without a reader, and are dropped.
std::optional<OnnxTensor> as_linear_layer(const Node& add);
std::optional<OnnxTensor> as_attention(const Node& matmul);
std::optional<OnnxTensor> as_group_norm(const Node& add);
std::optional<OnnxTensor> as_random_mask(const Node& less);

}  // namespace codistill::importing
