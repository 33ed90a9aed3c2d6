#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Operators on single elements, and comparisons.
namespace codistill::importing {
namespace {

double fold(Binary kind, double a, double b) {
  switch (kind) {
    case Binary::add: return a + b;
    case Binary::subtract: return a - b;
    case Binary::multiply: return a * b;
    case Binary::divide: return a / b;
    case Binary::power: return std::pow(a, b);
    case Binary::minimum: return std::min(a, b);
    case Binary::maximum: return std::max(a, b);
    case Binary::prelu: return a > 0 ? a : a * b;
    case Binary::equal: return a == b ? 1 : 0;
    case Binary::less: return a < b ? 1 : 0;
    case Binary::mask: return b != 0 ? a : 0;
  }
  return 0;
}

/// Those that sizes and position codes are computed with. Others run in the graph, even for a constant.
std::optional<double> fold(Unary function, double x) {
  switch (function.kind) {
    case Unary::abs: return std::fabs(x);
    case Unary::ceil: return std::ceil(x);
    case Unary::clip: return std::min<double>(std::max<double>(x, function.alpha), function.beta);
    case Unary::cos: return std::cos(x);
    case Unary::exp: return std::exp(x);
    case Unary::floor: return std::floor(x);
    case Unary::log: return std::log(x);
    case Unary::neg: return -x;
    case Unary::reciprocal: return 1 / x;
    case Unary::sign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Unary::sin: return std::sin(x);
    case Unary::sqrt: return std::sqrt(x);
    default: return std::nullopt;
  }
}

/// Rounds as the file's type would, since a size may depend on it.
OnnxTensor folded(std::vector<double> values, const Shape& shape, OnnxTensor::Type type) {
  for (double& value : values)
    value = type == OnnxTensor::real ? static_cast<float>(value) : std::trunc(value);
  return OnnxTensor::constant(std::move(values), shape, type);
}

OnnxTensor negation(Graph& graph, const OnnxTensor& x) {
  return elementwise(graph, Binary::equal, x, OnnxTensor::scalar(0));
}

OnnxTensor activated(const Node& node, const OnnxTensor& x, Activation kind) {
  return map_value(node.graph, x, {}, [&](const Value& value) { return activation(value, kind); });
}

/// The input beside one that is a constant of this value.
std::optional<int> input_beside(const Node& node, double value) {
  for (const int i : {0, 1}) {
    const bool is_one_value =
        element_count(node.input(i).shape()) == 1 && node.input(i).rank() <= node.input(1 - i).rank();
    if (is_one_value && std::fabs(node.input(i).uniform_value().value_or(NAN) - value) < 1e-6) return 1 - i;
  }
  return std::nullopt;
}

/// Whether an input of `node` is 1 + erf(x / √2), where x is an input of `user`.
bool is_erf_term(const Node& node, int input, const Node& user, int x) {
  const auto add = node.writer_of(input, "Add");
  const auto of_erf = add ? input_beside(*add, 1) : std::nullopt;
  const auto erf = of_erf ? add->writer_of(*of_erf, "Erf") : std::nullopt;
  const auto divide = erf ? erf->writer_of(0, "Div") : std::nullopt;
  return divide && input_beside(*divide, std::sqrt(2)) == 0 && divide->shares_input(0, user, x);
}

/// Before opset 20, GELU is (x · term) · 0.5 or x · (term · 0.5). SiLU is x · sigmoid(x).
std::optional<OnnxTensor> as_activation(const Node& multiply) {
  for (const int i : {0, 1}) {
    if (const auto gate = multiply.writer_of(i, "Sigmoid"); gate && gate->shares_input(0, multiply, 1 - i))
      return elementwise(multiply.graph, {Unary::swish, 1}, gate->input(0));
    const auto inner = multiply.writer_of(i, "Mul");
    for (int j = 0; inner && j < 2; ++j) {
      if (input_beside(multiply, 0.5) == i && is_erf_term(*inner, j, *inner, 1 - j))
        return activated(multiply, inner->input(1 - j), Activation::gelu);
      if (input_beside(*inner, 0.5) == j && is_erf_term(*inner, j, multiply, 1 - i))
        return activated(multiply, multiply.input(1 - i), Activation::gelu);
    }
  }
  return std::nullopt;
}

OperatorImport arithmetic(Binary kind) {
  return {[kind](const Node& node) {
    if (node.type() == "Add" || node.type() == "Mul") {
      std::optional<OnnxTensor> layer = node.type() == "Mul" ? as_activation(node) : as_linear_layer(node);
      if (!layer && node.type() == "Add") layer = as_group_norm(node);
      if (layer) return *layer;
    }
    OnnxTensor result = node.input(0);
    for (int i = 1; i < node.input_count(); ++i) {
      OnnxTensor other = node.input(i);
      // Before opset 7, the second operand's axes may begin at any of the first one's.
      const bool is_by_channel =
          kind == Binary::prelu && node.opset < 7 && other.rank() == 1 && result.rank() > 1;
      if (is_by_channel || node.attribute("axis") != nullptr) {
        Shape shape = other.shape();
        shape.resize(std::max(other.rank(), result.rank() - axis_in(node.integer("axis", 1), result.rank())),
                     1);
        other = other.reshaped(shape);
      }
      result = elementwise(node.graph, kind, result, other);
    }
    if (node.type() != "Mean") return result;
    return elementwise(node.graph, Binary::divide, result, OnnxTensor::scalar(node.input_count()));
  }};
}

/// Their inputs are taken for constants, as a mask is, unless the file says that they are parameters.
OperatorImport comparison(Binary kind, int first, bool is_negated) {
  return {[=](const Node& node) {
            if (const auto mask = node.type() == "Less" ? as_random_mask(node) : std::nullopt) return *mask;
            OnnxTensor result = elementwise(node.graph, kind, node.input(first), node.input(1 - first));
            return is_negated ? negation(node.graph, result) : result;
          },
          0};
}

OperatorImport unary_import(const UnaryForm& form) {
  return {[form](const Node& node) {
    Unary function = form.defaults;
    if (function.alpha != 0) function.alpha = static_cast<float>(node.real("alpha", function.alpha));
    if (function.beta != 0) function.beta = static_cast<float>(node.real(form.beta_name, function.beta));
    return elementwise(node.graph, function, node.input(0));
  }};
}

/// Exporters write log_sigmoid, and so binary cross-entropy, in a form that is infinite for large logits.
OnnxTensor import_log(const Node& node) {
  const auto minus_softplus = [&](const OnnxTensor& x) {
    return elementwise(node.graph, {Unary::neg}, elementwise(node.graph, {Unary::softplus}, x));
  };
  if (const auto sigmoid = node.writer_of(0, "Sigmoid", true))
    return minus_softplus(elementwise(node.graph, {Unary::neg}, sigmoid->input(0)));
  const auto rest = node.writer_of(0, "Sub", true);
  if (const auto sigmoid = rest && input_beside(*rest, 1) == 1 && rest->input(0).uniform_value() == 1.0
                               ? rest->writer_of(1, "Sigmoid", true)
                               : std::nullopt)
    return minus_softplus(sigmoid->input(0));
  return elementwise(node.graph, {Unary::log}, node.input(0));
}

OnnxTensor import_is_inf(const Node& node) {
  OnnxTensor found = OnnxTensor::scalar(0, OnnxTensor::boolean).with_rank(node.input(0).rank());
  for (const auto& [name, infinity] :
       {std::pair("detect_positive", INFINITY), {"detect_negative", -INFINITY}}) {
    // Nothing equals NaN.
    const OnnxTensor wanted = OnnxTensor::scalar(node.integer(name, 1) != 0 ? infinity : NAN);
    found = elementwise(node.graph, Binary::maximum, found,
                        elementwise(node.graph, Binary::equal, node.input(0), wanted));
  }
  return found;
}

OnnxTensor import_clip(const Node& node) {
  const Unary clip{Unary::clip, static_cast<float>(node.real(1, "min", -INFINITY)),
                   static_cast<float>(node.real(2, "max", INFINITY))};
  return elementwise(node.graph, clip, node.input(0));
}

OnnxTensor cast_to(const Node& node, OnnxTensor::Type type) {
  OnnxTensor x = node.input(0);
  if (type == OnnxTensor::boolean && x.type != type) return negation(node.graph, negation(node.graph, x));
  // Our own exports cast only whole numbers, which they had computed as floats.
  if (type == OnnxTensor::integer && x.type == OnnxTensor::real && node.producer() != "codistill") {
    if (!x.is_constant() && node.is_in_loss()) {
      const OnnxTensor size =
          elementwise(node.graph, {Unary::floor}, elementwise(node.graph, {Unary::abs}, x));
      x = elementwise(node.graph, Binary::multiply, size, elementwise(node.graph, {Unary::sign}, x));
      x.type = type;
      return x;
    }
    if (!x.is_constant())
      throw bad_input(
          "it rounds floats that depend on the input to integers. An embedding takes only an integer input");
    const OnnxTensor distinct = x.compact();
    return folded(distinct.values(), distinct.shape(), type).expanded(x.shape());
  }
  x.type = type;
  return x;
}

}  // namespace

OnnxTensor elementwise(Graph& graph, Binary kind, const OnnxTensor& a, const OnnxTensor& b) {
  broadcast_shape(a.shape(), b.shape());
  // The scaling of a Fourier transform must not make all of its modes be computed.
  const bool scales = (kind == Binary::multiply || kind == Binary::divide) && b.is_constant() &&
                      element_count(b.shape()) == 1 && b.rank() <= a.rank();
  if (a.is_deferred() && a.rank() > 0 && scales) {
    return a.deferring(graph, a.sample_shape(), [=, &graph](const std::vector<Range>& box) {
      return elementwise(graph, kind, map_value(graph, a.cut_to(box), {}, std::identity()), b);
    });
  }
  std::vector<OnnxTensor> both{a, b};
  const std::optional<OnnxTensor::Batch> batch = align(both);
  const Shape full = broadcast_shape(both[0].sample_shape(), both[1].sample_shape());
  for (OnnxTensor& operand : both) operand = operand.compact();
  const Shape shape = broadcast_shape(both[0].sample_shape(), both[1].sample_shape());
  const OnnxTensor::Type type = kind == Binary::equal || kind == Binary::less ? OnnxTensor::boolean : a.type;
  if (a.is_constant() && b.is_constant()) {
    std::vector<double> values = both[0].expanded(shape).values();
    const std::vector<double> others = both[1].expanded(shape).values();
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = fold(kind, values[i], others[i]);
    return folded(std::move(values), shape, type).expanded(full);
  }
  if (kind == Binary::divide && type != OnnxTensor::real)
    throw bad_input("it divides integers that depend on the input");
  // The larger operand stays as it lies.
  const auto size = [](const OnnxTensor& x) {
    return std::pair(x.is_value(), element_count(x.sample_shape()));
  };
  const Shape order = std::ranges::max(both, {}, size).expanded(shape).storage_order();
  const Value first = both[0].to_value(graph, order), second = both[1].to_value(graph, order);
  OnnxTensor result = OnnxTensor::of(binary(kind, first, second), shape, order, batch).expanded(full);
  result.type = type;
  return result;
}

OnnxTensor elementwise(Graph& graph, Unary function, const OnnxTensor& x) {
  if (!x.is_constant() || !fold(function, 1))
    return map_value(graph, x, {}, [&](const Value& value) { return unary(function, value); });
  const OnnxTensor distinct = x.compact();
  std::vector<double> values = distinct.values();
  for (double& value : values) value = *fold(function, value);
  return folded(std::move(values), distinct.shape(), x.type).expanded(x.shape());
}

OnnxTensor map_value(Graph& graph, const OnnxTensor& x, const Shape& last_axes,
                     const std::function<Value(const Value&)>& function) {
  for (const Index axis : last_axes) x.require_within_sample(axis);
  const OnnxTensor distinct = last_axes.empty() ? x.compact() : x;
  Shape order = distinct.storage_order();
  std::erase_if(order, [&](Index axis) { return std::ranges::count(last_axes, axis) > 0; });
  order.insert(order.end(), last_axes.begin(), last_axes.end());
  OnnxTensor result =
      OnnxTensor::of(function(distinct.to_value(graph, order)), distinct.sample_shape(), order, x.batch);
  result.type = x.type;
  return result.expanded(x.sample_shape());
}

OnnxTensor where(Graph& graph, const OnnxTensor& condition, const OnnxTensor& a, const OnnxTensor& b) {
  const OnnxTensor chosen = elementwise(graph, Binary::mask, a, condition);
  return elementwise(graph, Binary::add, chosen,
                     elementwise(graph, Binary::mask, b, negation(graph, condition)));
}

OperatorTable arithmetic_operators() {
  const auto activation_import = [](Activation kind) {
    return OperatorImport{[kind](const Node& node) { return activated(node, node.input(0), kind); }};
  };
  const auto gelu = [](const Node& node) {
    return activated(node, node.input(0),
                     node.text("approximate", "none") == "tanh" ? Activation::gelu_tanh : Activation::gelu);
  };
  const auto is_nan = [](const Node& node) {
    return negation(node.graph, elementwise(node.graph, Binary::equal, node.input(0), node.input(0)));
  };
  OperatorTable table{
      {"Add", arithmetic(Binary::add)},
      {"And", arithmetic(Binary::minimum)},
      {"Cast", {[](const Node& node) { return cast_to(node, type_of(node.integer("to", 0))); }}},
      {"CastLike", {[](const Node& node) {
         return cast_to(
             node, node.failed_writer_of(1, "RandomUniformLike") ? OnnxTensor::real : node.input(1).type);
       }}},
      {"Clip", {import_clip, 1}},
      {"Div", arithmetic(Binary::divide)},
      {"Equal", comparison(Binary::equal, 0, false)},
      {"Gelu", {gelu}},
      {"Greater", comparison(Binary::less, 1, false)},
      {"GreaterOrEqual", comparison(Binary::less, 0, true)},
      {"IsInf", {import_is_inf}},
      {"IsNaN", {is_nan}},
      {"Less", comparison(Binary::less, 0, false)},
      {"LessOrEqual", comparison(Binary::less, 1, true)},
      {"Max", arithmetic(Binary::maximum)},
      {"Mean", arithmetic(Binary::add)},
      {"Min", arithmetic(Binary::minimum)},
      {"Mul", arithmetic(Binary::multiply)},
      {"Not", {[](const Node& node) { return negation(node.graph, node.input(0)); }}},
      {"Or", arithmetic(Binary::maximum)},
      {"PRelu", arithmetic(Binary::prelu)},
      {"Pow", arithmetic(Binary::power)},
      {"Relu", activation_import(Activation::relu)},
      {"Sub", arithmetic(Binary::subtract)},
      {"Sum", arithmetic(Binary::add)},
      {"Tanh", activation_import(Activation::tanh)},
      {"Xor", comparison(Binary::equal, 0, true)},
      {"Where",
       {[](const Node& node) { return where(node.graph, node.input(0), node.input(1), node.input(2)); }}}};
  for (const UnaryForm& form : unary_forms()) table[form.type] = unary_import(form);
  table["Log"] = {import_log};
  return table;
}

}  // namespace codistill::importing
