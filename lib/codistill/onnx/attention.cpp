#include <cmath>

#include "codistill/onnx/importer.hpp"

// Attention, as one node or as exporters spell it out. A GPU runs it as one operator where it can. A CPU is
// faster with the separate products.
namespace codistill::importing {
namespace {

/// For self-attention, where all three are [*heads, length, size].
std::optional<OnnxTensor> in_one_operator(Graph& graph, const OnnxTensor& q, const OnnxTensor& k,
                                          const OnnxTensor& v, bool is_causal, double scale) {
  const Shape shape = q.sample_shape();
  const Index rank = q.rank();
  const auto is_like_q = [&](const OnnxTensor& x) {
    return x.is_value() && x.sample_shape() == shape && x.batch == q.batch;
  };
  if (detail::device_is_host() || rank < 2 || element_count(shape) == 0 ||
      (q.batch && q.batch->axis >= rank - 2) || !is_like_q(q) || !is_like_q(k) || !is_like_q(v) ||
      !(scale > 0))
    return std::nullopt;
  Shape order = all_axes(rank);  // [length, *heads, size]
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  const Index length = shape[rank - 2], width = element_count(shape) / length;
  std::vector<Value> parts;
  for (const OnnxTensor* part : {&q, &k, &v})
    parts.push_back(reshape(part->to_value(graph, order), {length, width}));
  const Value y = attention(concat(parts, 1), width / shape.back(), is_causal, static_cast<float>(scale));
  return OnnxTensor::of(reshape(y, extents_of(shape, order)), shape, order, q.batch);
}

/// Whether a mask that is added to scores [..., length, length] hides each query's later keys, and no others.
bool is_causal_mask(const OnnxTensor& mask, Index length) {
  const Shape shape = mask.shape();
  if (!mask.is_constant() || mask.rank() < 2 || shape.back() != length || shape.rbegin()[1] != length ||
      element_count(shape) != length * length)
    return false;
  constexpr double kHidden = -1e30;  // Exporters write -inf, or the lowest float.
  for (Index at = 0; const double value : mask.values()) {
    if (at % length > at / length ? value > kHidden : value != 0) return false;
    ++at;
  }
  return true;
}

}  // namespace

// MatMul of q and kᵀ, perhaps Mul or Div by a number, perhaps Add of a causal mask, Softmax, and MatMul with
// v.
std::optional<OnnxTensor> as_attention(const Node& matmul) {
  std::optional<Node> reader = matmul.writer_of(0, "Softmax");
  if (!reader) return std::nullopt;
  const Shape scores = matmul.input(0).shape();
  if (axis_in(reader->integer("axis", reader->opset < 13 ? 1 : -1), std::ssize(scores)) !=
      std::ssize(scores) - 1)
    return std::nullopt;
  // Older opsets broadcast along an axis of their choice.
  const auto step_back = [&](const char* type, const auto& takes) {
    const std::optional<Node> writer = reader->writer_of(0, type);
    const bool is_taken = writer && writer->attribute("axis") == nullptr &&
                          writer->input(0).shape() == scores && takes(writer->input(1));
    if (is_taken) reader.emplace(*writer);
    return is_taken;
  };
  const auto is_number = [](const OnnxTensor& x) { return x.uniform_value().has_value(); };
  const auto number = [&] { return reader->input(1).uniform_value().value(); };
  const bool is_causal =
      step_back("Add", [&](const OnnxTensor& mask) { return is_causal_mask(mask, scores.back()); });
  const double scale = step_back("Mul", is_number)   ? number()
                       : step_back("Div", is_number) ? 1 / number()
                                                     : 1;
  const std::optional<Node> first = reader->writer_of(0, "MatMul");
  if (!first || first->input(1).rank() < 2) return std::nullopt;
  return in_one_operator(matmul.graph, first->input(0), with_last_axes_swapped(first->input(1)),
                         matmul.input(1), is_causal, scale);
}

/// Of opset 23, without a cache. The tensors are [batch, heads, length, size], or [batch, length, heads ·
/// size].
OnnxTensor import_attention(const Node& node) {
  Graph& graph = node.graph;
  if (node.has_input(4) || node.has_input(6) || node.real("softcap", 0) != 0)
    throw bad_input("it must have no cache and no softcap");
  node.attribute("qk_matmul_output_mode");
  const auto by_head = [&](int input, Index heads) {
    const Shape shape = node.input(input).shape();
    if (shape.size() != 3 || heads < 1) return node.input(input).transposed({0, 1, 2, 3});
    return node.input(input).reshaped({shape[0], shape[1], heads, shape[2] / heads}).transposed({0, 2, 1, 3});
  };
  const OnnxTensor q = by_head(0, node.integer("q_num_heads", 0));
  const auto for_each_query_head = [&](const OnnxTensor& x) {
    const Shape s = x.shape();
    return x.reshaped({s[0], s[1], 1, s[2], s[3]})
        .tiled(2, q.shape()[1] / std::max<Index>(s[1], 1))
        .reshaped({s[0], q.shape()[1], s[2], s[3]});
  };
  const OnnxTensor k = for_each_query_head(by_head(1, node.integer("kv_num_heads", 0))),
                   v = for_each_query_head(by_head(2, node.integer("kv_num_heads", 0)));
  const double scale = node.real("scale", 1 / std::sqrt(q.shape()[3]));
  const bool is_causal = node.integer("is_causal", 0) != 0;
  const auto joined = [&](const OnnxTensor& y) {
    const Shape s = y.shape();
    return node.input(0).rank() == 4 ? y : y.transposed({0, 2, 1, 3}).reshaped({s[0], s[2], s[1] * s[3]});
  };
  if (const auto y = node.has_input(3) ? std::nullopt : in_one_operator(graph, q, k, v, is_causal, scale))
    return joined(*y);

  OnnxTensor scores = product(graph, scaled(graph, q, scale), with_last_axes_swapped(k));
  const OnnxTensor hidden = OnnxTensor::scalar(-INFINITY), zero = OnnxTensor::scalar(0);
  std::optional<OnnxTensor> bias;  // [..., queries, keys]
  if (node.has_input(3))
    bias =
        node.input(3).type == OnnxTensor::boolean ? where(graph, node.input(3), zero, hidden) : node.input(3);
  if (is_causal) {
    const auto positions = [&](Index count, const Shape& shape) {
      const Shape all = all_axes(std::min<Index>(count, 1 << 20));
      return OnnxTensor::constant({all.begin(), all.end()}, shape);
    };
    const Index queries = q.shape()[2], keys = k.shape()[2];
    const OnnxTensor is_later =
        elementwise(graph, Binary::less, positions(queries, {queries, 1}), positions(keys, {keys}));
    const OnnxTensor causal = elementwise(graph, Binary::mask, hidden, is_later);
    bias = bias ? elementwise(graph, Binary::add, *bias, causal) : causal;
  }
  // A query that sees no key gives 0. Its softmax would be NaN, so it runs unmasked, and is dropped
  // afterwards.
  std::optional<OnnxTensor> sees_a_key;
  if (node.has_input(3)) {
    sees_a_key = max_along(graph, elementwise(graph, Binary::less, hidden, *bias).with_rank(4), {3});
    bias = elementwise(graph, Binary::mask, *bias, *sees_a_key);
  }
  if (bias) scores = elementwise(graph, Binary::add, scores, *bias);
  const OnnxTensor y = product(
      graph, map_value(graph, scores, {scores.rank() - 1}, [](const Value& x) { return softmax(x, false); }),
      v);
  return joined(sees_a_key ? elementwise(graph, Binary::mask, y, *sees_a_key) : y);
}

}  // namespace codistill::importing
