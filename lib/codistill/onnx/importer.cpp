#include "codistill/onnx/importer.hpp"

#include <cmath>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/nn/passes.hpp"
#include "codistill/onnx/onnx.hpp"

namespace codistill {
namespace importing {
namespace {

/// Any size above 1 shows where a free batch goes, and whether its samples stay apart. Few other axes have
/// this one.
constexpr Index kTrialBatch = 11;
/// Of all constants together, in values. It bounds the time and memory that a small file can ask for.
constexpr Index kConstantBudget = 1 << 28;

/// These change nothing that is computed in float32.
bool is_idle_attribute(const std::string& name) {
  static const std::set<std::string> idle{
      "broadcast", "consumed_inputs",   "is_test",    "round_mode",    "saturate",
      "seed",      "softmax_precision", "stash_type", "storage_order", "training_mode"};
  return idle.contains(name);
}

void add_initializers(const proto::GraphProto& source, std::vector<std::string> frozen, Tensors& tensors) {
  std::vector<std::string> names;
  for (const proto::TensorProto& tensor : source.initializer()) names.push_back(decoded_name(tensor.name()));
  std::ranges::transform(frozen, frozen.begin(), decoded_name);
  const std::vector<bool> is_named = match_frozen(frozen, names);
  for (std::size_t number = 0; const proto::TensorProto& tensor : source.initializer()) {
    const bool is_frozen = is_named[number++];
    if (is_frozen) tensors.frozen.insert(tensor.name());
    const bool has_values = tensor.doc_string() != kWeightRole && tensor.doc_string() != kStatisticRole;
    Parameter parameter{{tensor.name(), shape_of(tensor)},
                        tensor.doc_string() == kStatisticRole ? Parameter::statistic : Parameter::trained,
                        constant_initializer(0)};
    if (is_frozen) parameter.freeze();
    tensors.by_name.emplace(tensor.name(),
                            has_values ? constant_of(tensor) : OnnxTensor::weight(tensors.graph, parameter));
  }
}

Index batch_size_of(const proto::GraphProto& graph) {
  std::set<Index> baked;
  for (const proto::ValueInfoProto& input : graph.input()) {
    const auto& shape = input.type().tensor_type().shape();
    if (shape.dim_size() > 0 && shape.dim(0).dim_value() > 0) baked.insert(shape.dim(0).dim_value());
  }
  if (baked.size() > 1)
    throw bad_input(
        "its inputs must all have the batch as their first axis. Make any other a buffer of the module");
  return baked.empty() ? kTrialBatch : *baked.begin();
}

OnnxTensor input_operand(const proto::ValueInfoProto& input, const OnnxImport::Input& given, Index batch) {
  const auto& type = input.type().tensor_type();
  Shape shape = given.shape;
  shape.insert(shape.begin(), batch);
  checked_size(shape);
  shape[0] = 1;
  const Index rank = std::ssize(shape);
  OnnxTensor operand = OnnxTensor::of(
      given.value, shape, given.has_channels_last && rank > 1 ? axes_ending_in(rank, {1}) : all_axes(rank),
      batch > 1 ? std::optional(OnnxTensor::Batch{batch, 0}) : std::nullopt);
  operand.type = type_of(type.elem_type());
  return operand;
}

/// Takes the first axis that has the batch's size, and along which the tensor only repeats, for the batch.
OnnxTensor with_repeats_as_batch(Graph& graph, const OnnxTensor& x, Index batch) {
  if (x.batch || x.rank() < 2 || x.type != OnnxTensor::real || element_count(x.shape()) == 0) return x;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != batch || !x.repeats_along(axis)) continue;
    const OnnxTensor one = x.sliced(axis, 0, 1);
    return OnnxTensor::of(one.to_value(graph, all_axes(x.rank())), one.shape(), all_axes(x.rank()),
                          {{batch, axis}});
  }
  return x;
}

/// What the error of an earlier node is thrown as, so that it is not described again.
struct EarlierError : Error {
  explicit EarlierError(const Error& error) : Error(error) {}
};

std::variant<OnnxTensor, Error> import_output(const proto::NodeProto& message, int output,
                                              const Tensors& tensors) {
  try {
    const auto entry = operator_table().find(message.op_type());
    if (entry == operator_table().end()) throw bad_input("this release lacks that operator");
    if (output > 0 && message.op_type() != "Split") throw bad_input("only its first output is computed");
    const Node node(message, tensors, output);
    OnnxTensor result = entry->second.import(node);
    checked_size(result.shape());
    node.require_all_attributes_read();
    return tensors.repeated_batch > 1 ? with_repeats_as_batch(tensors.graph, result, tensors.repeated_batch)
                                      : result;
  } catch (const EarlierError& error) {
    return Error(error);
  } catch (const Error& error) {
    return bad_input("{}: {}", describe(message), error.what());
  }
}

void import_nodes(const proto::GraphProto& source, Tensors& tensors) {
  for (const proto::NodeProto& node : source.node()) {
    // Of its second input, CastLike reads only the type.
    for (int i = 0; i < node.input_size(); ++i)
      tensors.readers[node.input(i)] += node.op_type() == "CastLike" && i == 1 ? 0 : 1;
  }
  ++tensors.readers[source.output(0).name()];
  Index constants = 0;
  for (const proto::NodeProto& node : source.node()) {
    for (int output = 0; output < node.output_size(); ++output) {
      const std::string& name = node.output(output);
      if (!tensors.readers.contains(name) || name.empty()) continue;
      const auto [entry, is_new] = tensors.by_name.emplace(name, import_output(node, output, tensors));
      if (!is_new) throw bad_input("the tensor {} is written twice", excerpt(name));
      tensors.writers[name] = &node;
      if (const auto* result = std::get_if<OnnxTensor>(&entry->second);
          result != nullptr && result->is_constant())
        constants += std::min<Index>(element_count(result->shape()), kConstantBudget / 8);
    }
    if (constants + std::ssize(tensors.graph.constants()) > kConstantBudget)
      throw bad_input("its constants have more than {} values", format_count(kConstantBudget));
    heartbeat();
  }
}

Value output_value(OnnxTensor y, bool has_batch, const OnnxImport& options, Graph& graph) {
  Shape shape = y.sample_shape();
  if (has_batch && (!y.batch || y.batch->axis != 0 || shape[0] != 1))
    throw bad_input("the first axis of its output, which has the shape {}, is not the batch",
                    format_shape(y.shape()));
  y.batch.reset();
  if (!shape.empty() && shape[0] == 1) shape.erase(shape.begin());
  if (shape.empty()) shape = {1};
  const Index rank = std::ssize(shape);
  const bool moves = options.wants_channels_last && options.wants_channels_last(shape);
  const Value output = y.reshaped(shape).to_value(graph, moves ? axes_ending_in(rank, {0}) : all_axes(rank));
  // A graph needs a node. Clipping to all numbers copies.
  return output.id >= std::ssize(graph.inputs()) ? output : unary({Unary::clip, -INFINITY, INFINITY}, output);
}

}  // namespace

const OnnxTensor& Node::input(int number) const {
  const auto found = has_input(number) ? tensors_.by_name.find(proto_.input(number)) : tensors_.by_name.end();
  if (found == tensors_.by_name.end()) throw bad_input("its input {} is missing", number);
  if (const auto* error = std::get_if<Error>(&found->second)) throw EarlierError(*error);
  return std::get<OnnxTensor>(found->second);
}

bool Node::shares_input(int number, const Node& other, int others) const {
  return has_input(number) && other.has_input(others) && proto_.input(number) == other.proto_.input(others);
}

std::optional<Node> Node::writer_of(int number, const std::string& wanted, bool may_share) const {
  const auto found = has_input(number) ? tensors_.writers.find(proto_.input(number)) : tensors_.writers.end();
  if (found == tensors_.writers.end() || found->second->op_type() != wanted) return std::nullopt;
  input(number);  // It throws if that node has failed.
  return may_share || tensors_.readers.at(found->first) == 1 ? std::optional(Node(*found->second, tensors_))
                                                             : std::nullopt;
}

std::optional<Node> Node::writer_of(int number) const {
  const auto found = has_input(number) ? tensors_.writers.find(proto_.input(number)) : tensors_.writers.end();
  return found == tensors_.writers.end() ? std::nullopt : writer_of(number, found->second->op_type(), true);
}

std::optional<Node> Node::failed_writer_of(int number, const std::string& wanted) const {
  const auto found = has_input(number) ? tensors_.writers.find(proto_.input(number)) : tensors_.writers.end();
  if (found == tensors_.writers.end() || found->second->op_type() != wanted ||
      tensors_.readers.at(found->first) > 1)
    return std::nullopt;
  return Node(*found->second, tensors_);
}

const proto::AttributeProto* Node::attribute(const std::string& name) const {
  read_.insert(name);
  const auto& all = proto_.attribute();
  const auto found =
      std::find_if(all.begin(), all.end(), [&](const auto& one) { return one.name() == name; });
  return found == all.end() ? nullptr : &*found;
}

// Clamped like OnnxTensor::integers.
Index Node::integer(const std::string& name, Index otherwise) const {
  const auto* found = attribute(name);
  return found == nullptr ? otherwise : std::clamp<Index>(found->i(), -(Index{1} << 50), Index{1} << 50);
}

double Node::real(const std::string& name, double otherwise) const {
  const auto* found = attribute(name);
  return found == nullptr ? otherwise : found->f();
}

std::string Node::text(const std::string& name, const std::string& otherwise) const {
  const auto* found = attribute(name);
  return found == nullptr ? otherwise : found->s();
}

Shape Node::integers(const std::string& name, const Shape& otherwise) const {
  const auto* found = attribute(name);
  if (found == nullptr) return otherwise;
  return OnnxTensor::constant({found->ints().begin(), found->ints().end()}, {found->ints_size()}).integers();
}

Shape Node::integers(int number, const std::string& name) const {
  return has_input(number) ? input(number).integers() : integers(name);
}

double Node::real(int number, const std::string& name, double otherwise) const {
  if (!has_input(number)) return real(name, otherwise);
  const std::vector<double> values = input(number).values();
  if (values.size() != 1) throw bad_input("its input {} must be a single value", number);
  return values[0];
}

void Node::require_all_attributes_read() const {
  for (const proto::AttributeProto& one : proto_.attribute()) {
    if (!read_.contains(one.name()) && !is_idle_attribute(one.name()))
      throw bad_input("its attribute {} is not supported", excerpt(one.name()));
  }
}

const OperatorTable& operator_table() {
  static const OperatorTable table = [] {
    OperatorTable all;
    for (const auto part :
         {arithmetic_operators, constant_operators, dropout_operators, fourier_operators, indexing_operators,
          loss_operators, norm_operators, product_operators, reduction_operators, resampling_operators,
          scattering_operators, shape_operators, window_operators})
      all.merge(part());
    return all;
  }();
  return table;
}

std::string describe(const proto::NodeProto& node) {
  const std::string type =
      operator_table().contains(node.op_type()) ? node.op_type() : excerpt(node.op_type());
  return fmt::format("{} at node {}", type, excerpt(node.name()));
}

Index axis_in(Index axis, Index rank) {
  if (axis < -rank || axis >= rank)
    throw bad_input("it asks for axis {} of a tensor with {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Index index_in(Index index, Index extent) {
  if (index < -extent || index >= extent) throw bad_input("it asks for index {} of {}", index, extent);
  return index < 0 ? index + extent : index;
}

Shape axes_in(Shape axes, Index rank) {
  for (Index& axis : axes) axis = axis_in(axis, rank);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) throw bad_input("it names an axis twice");
  return axes;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (auto extent = shape.end() - std::ssize(shorter); const Index other : shorter) {
    if (*extent != other && *extent != 1 && other != 1)
      throw bad_input("the shapes {} and {} do not fit together", format_shape(a), format_shape(b));
    if (*extent++ == 1) extent[-1] = other;
  }
  checked_size(shape);
  return shape;
}

std::optional<OnnxTensor::Batch> align(std::vector<OnnxTensor>& operands) {
  const Index rank = std::ranges::max(operands, {}, &OnnxTensor::rank).rank();
  std::optional<OnnxTensor::Batch> batch;
  for (OnnxTensor& operand : operands) {
    operand = operand.with_rank(rank);
    if (operand.batch) batch = operand.batch;
  }
  for (OnnxTensor& operand : operands) operand = batch ? operand.for_one_sample(*batch) : operand;
  return batch;
}

Parameter layer_parameter(const OnnxTensor& operand, Index size) {
  if (element_count(operand.shape()) != size)
    throw bad_input("a weight has the shape {}, but needs {}", format_shape(operand.shape()),
                    counted(size, "value"));
  if (const auto parameter = operand.as_parameter()) return *parameter;
  throw bad_input("its weight is computed, as by weight_norm, but must be stored in the file");
}

}  // namespace importing

Value import_onnx(const std::string& graph, const OnnxImport& options) {
  using namespace importing;
  const proto::ModelProto model = parse_graph(graph);
  const proto::GraphProto& source = model.graph();
  if (source.input_size() != std::ssize(options.inputs)) throw bad_input("it has another number of inputs");
  Graph& built = *options.inputs.front().value.graph;
  const Index batch = batch_size_of(source);
  Value output;
  const auto attempt = [&](Index repeated_batch) {
    Tensors tensors{
        built,          model.opset_import(0).version(), model.producer_name(), repeated_batch, batch,
        options.is_loss};
    add_initializers(source, options.frozen, tensors);
    for (int i = 0; i < source.input_size(); ++i)
      tensors.by_name.emplace(source.input(i).name(),
                              input_operand(source.input(i), options.inputs[i], batch));
    import_nodes(source, tensors);
    const auto result = tensors.by_name.find(source.output(0).name());
    if (result == tensors.by_name.end()) throw bad_input("no node writes its output");
    if (const auto* error = std::get_if<Error>(&result->second)) throw Error(*error);
    output = output_value(std::get<OnnxTensor>(result->second), batch > 1, options, built);
  };
  // A learned query may be repeated for each sample, and pass through layers before it meets the input. The
  // file does not say that this axis is the batch, and another may have that size, so it is only the second
  // guess.
  if (const auto failure = failure_of([&] { attempt(0); })) {
    if (batch == 1 || failure_of([&] { attempt(batch); })) throw Error(*failure);
  }
  built.keep_only(output);
  return output;
}

std::map<std::string, bool> onnx_operators() {
  std::map<std::string, bool> all;
  for (const auto& [type, entry] : importing::operator_table()) all[type] = entry.takes_only_constants;
  return all;
}

}  // namespace codistill
