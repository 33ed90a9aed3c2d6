#pragma once

#include <array>

#include "codistill/config/values.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/nn/passes.hpp"
#include "nn/random_graph.hpp"
#include "support/networks.hpp"

namespace codistill::testing {

struct GradientCase {
  std::function<Graph(Draws&)> make_graph;
  unsigned trials;
  bool is_large = false;  ///< It has too many weights to test one by one.
  Index vocabulary = 0;   ///< If it takes tokens.
};

/// A batch for a graph of one input. With a `vocabulary`, that is tokens.
struct RandomInputs {
  RandomInputs(Draws& draws, const Graph& graph, Index rows, Index vocabulary) : batch{rows} {
    std::vector<float> values = draws.floats(rows * graph.input_size());
    for (float& value : values)
      value = vocabulary > 0 ? static_cast<float>(draws.between(0, vocabulary - 1)) : value;
    memory = {"inputs", std::ssize(values), graph.inputs().front().dtype};
    floats = on_device(values);
    cast(floats, memory);
    batch.inputs = {memory};
  }

  DeviceBuffer<float> floats;
  TypedBuffer memory;
  Batch batch;
};

inline std::string widths_text(Shape widths) { return values::widths(widths).show().front(); }

/// An operator behind a linear layer, whose gradient then tests that of the operator's input. It is not
/// fused.
inline GradientCase operator_case(const std::function<Value(Draws&, const Value&)>& apply) {
  const auto make_graph = [apply](Draws& draws) {
    return Graph({2, draws.between(2, 4)}, [&](const Value& x) {
      return flatten(apply(draws, linear("before", x, draws.between(2, 5))));
    });
  };
  return {make_graph, 10};
}

/// The same on samples of one to three spatial axes. Pooling and ReLU are fused where they can be.
inline GradientCase spatial_case(const std::function<Value(Draws&, const Value&)>& apply) {
  const auto make_graph = [apply](Draws& draws) {
    Shape shape(draws.between(2, 4), 2);
    shape.rbegin()[1] = 5;
    Graph graph(shape, [&](const Value& x) {
      const Value before = linear("before", x, 4);
      // Two readers, so that the second to run backward adds to the gradient of the first.
      Draws same = draws;
      const Value first = apply(same, before);
      return flatten(first + apply(draws, before));
    });
    fuse(graph);
    return graph;
  };
  return {make_graph, 11};
}

inline GradientCase model_case(const std::string& name,
                               const std::function<void(Draws&, ModelSpec&)>& choose_sizes, unsigned trials) {
  const auto make_graph = [=](Draws& draws) {
    ModelSpec spec;
    spec.model = name;
    spec.config["activation"] = {std::array{"relu", "gelu", "tanh", "none"}.at(draws.between(0, 3))};
    spec.config["dropout"] = {draws.between(0, 3) == 0 ? "0.3" : "0"};
    spec.outputs = draws.between(2, 9);
    choose_sizes(draws, spec);
    return spec.build();
  };
  return {make_graph, trials};
}

inline GradientCase resnet_case(const std::string& name) {
  const ModelSpec spec{model_with(name, {{"stem", "small"}}), {17, 9}, 5, "HW"};
  return {[spec](Draws&) { return spec.build(); }, 1, true};
}

inline GradientCase token_case(const std::function<Graph(Draws&)>& make_graph, unsigned trials) {
  return {.make_graph = make_graph, .trials = trials, .vocabulary = 5};
}

inline GradientCase decoder_case(const std::string& family) {
  const auto make_graph = [family](Draws& draws) {
    ModelSpec spec{model_with(family, {{"layers", "1"},
                                       {"width", "4"},
                                       {"heads", "2"},
                                       {"kv-heads", "1"},
                                       {"mlp-width", "3"},
                                       {"norm-epsilon", "0.1"},
                                       {"context", "3"},
                                       {"vocabulary", "5"}}),
                   {3},
                   5};
    if (family == "mistral") spec.config["sliding-window"] = {"2"};
    spec.config["separate-head"] = {draws.between(0, 1) == 0 ? "true" : "false"};
    return spec.build();
  };
  return token_case(make_graph, 10);
}

inline Parameter parameter(const std::string& name, const Shape& shape) {
  return {{name, shape}, Parameter::trained, constant_initializer(0)};
}

/// Above 1, and smooth.
inline Value positive(const Value& x) { return unary({Unary::exp}, unary({Unary::sigmoid}, x)); }

inline Value random_view(Draws& draws, const Value& x) {
  const Index kind = draws.between(0, 3), size = element_count(x.shape);
  if (kind < 2) return kind == 0 ? to_channels_first(x) : to_channels_last(x);
  const StridedView repeated_slice{1, {2, 3, 2}, {2, 0, 5}};
  const Value copied = copy_view(x, repeated_slice);
  return kind == 2 ? copied : copied + copy_view(*x.graph, parameter("stored", {size}), repeated_slice);
}

inline Value random_conv_transpose(Draws& draws, const Value& x) {
  std::array<WindowAxis, 3> axes;
  const Index groups = draws.between(1, 2), rank = std::ssize(x.shape) - 1;
  Shape weight{x.shape.back(), 2 / groups};
  for (Index i = 0; i < rank; ++i) {
    const Index stride = draws.between(1, 2), padding = draws.between(0, 1), kernel = 2 + padding;
    axes[3 - rank + i] = {
        (x.shape[i] - 1) * stride + kernel - 2 * padding, kernel, stride, padding, 1, x.shape[i]};
    weight.push_back(kernel);
  }
  return conv_transpose(x, {axes[0], axes[1], axes[2]}, 2, groups,
                        {parameter("weight", weight), parameter("bias", {2})});
}

/// Those that only imported models have. Each operator comes twice, so that one adds to a gradient.
inline std::map<std::string, GradientCase> arithmetic_cases() {
  return {
      {"binary", operator_case([](Draws&, const Value& x) {
         const Value column = linear("column", x, 1), other = linear("other", x, x.shape.back());
         Value y = binary(Binary::power, positive(x), activation(column, Activation::tanh));
         y = y + binary(Binary::divide, column, positive(x));
         for (const Binary kind : {Binary::add, Binary::subtract, Binary::multiply, Binary::minimum,
                                   Binary::maximum, Binary::prelu})
           y = y + binary(kind, x, column) + binary(kind, other, x);
         return activation(y, Activation::tanh);
       })},
      {"cast", operator_case([](Draws&, const Value& x) {
         // All indices are 0, whatever the weights.
         const Value looked_up = embedding("table", unary({Unary::sigmoid}, x), 2, 1, 1);
         return x.graph->add(make_cast(), {x}, x.shape) + reshape(looked_up, x.shape);
       })},
      {"concat", operator_case([](Draws& draws, const Value& x) {
         return concat({x, activation(x, Activation::tanh), x}, draws.between(0, 1));
       })},
      {"matmul", operator_case([](Draws&, const Value& x) {
         const Value rows = reshape(linear("rows", x, 6), {2, 2, 3}),
                     square = reshape(linear("square", x, 4), {2, 2, 2});
         return matmul(square, rows) + matmul(matmul(square, square), rows);
       })},
      {"resample", operator_case([](Draws& draws, const Value& x) {
         const Index axis = draws.between(0, 1);
         const SparseRows rows{{{1, 1}}, {{0, 0.25F}, {1, 0.75F}}, {}, {{1, -2}}};
         return resample(x, axis, rows) + resample(x, axis, rows);
       })},
      {"softmax", operator_case([](Draws&, const Value& x) { return softmax(x, false) + softmax(x, true); })},
      {"sum", spatial_case([](Draws& draws, const Value& x) {
         Shape shape = x.shape;
         for (Index axis = 0; axis + 1 < std::ssize(shape); ++axis)
           shape[axis] = draws.between(0, 1) == 0 ? 1 : shape[axis];
         return sum_to(x, shape, draws.between(0, 1) == 0);
       })},
      {"unary", operator_case([](Draws&, const Value& x) {
         std::vector<Value> all{unary({Unary::clip, -0.3F, 0.4F}, x)};
         for (const UnaryForm& form : unary_forms()) {
           const Unary::Kind kind = form.defaults.kind;
           const bool jumps = kind == Unary::ceil || kind == Unary::floor || kind == Unary::sign ||
                              kind == Unary::thresholded_relu;
           const bool needs_positive = kind == Unary::log || kind == Unary::reciprocal || kind == Unary::sqrt;
           const bool needs_small = kind == Unary::acos || kind == Unary::asin || kind == Unary::tan;
           all.push_back(unary(form.defaults, jumps || needs_positive ? positive(x)
                                              : needs_small           ? unary({Unary::clip, -0.7F, 0.7F}, x)
                                                                      : x));
         }
         return linear("after", concat(all, 1), 3, {.bias = false});
       })},
      {"view", spatial_case(random_view)},
      {"transposed convolution", spatial_case(random_conv_transpose)}};
}

/// One for each file of nn/ops and for each architecture, by its name.
inline std::map<std::string, GradientCase> gradient_cases() {
  std::map<std::string, GradientCase> cases{
      {"linear",
       operator_case([](Draws& draws, const Value& x) { return linear("layer", x, draws.between(1, 5)); })},
      {"pointwise", operator_case([](Draws& draws, const Value& x) {
         const Value activated = activation(x, static_cast<Activation>(draws.between(0, 2)));
         return dropout(activated, draws.between(0, 1) == 0 ? 0.3 : 0);
       })},
      {"add", operator_case([](Draws&, const Value& x) { return x + activation(x, Activation::tanh) + x; })},
      {"conv", spatial_case([](Draws& draws, const Value& x) {
         const WindowOptions window{draws.between(1, 2), draws.between(1, 2), draws.between(1, 2),
                                    draws.between(1, 2)};
         return activation(conv("layer", x, 2, window, {draws.between(1, 2), draws.between(0, 1) == 0}),
                           Activation::tanh);
       })},
      {"pool", spatial_case([](Draws& draws, const Value& x) {
         const Index kind = draws.between(0, 2);
         if (kind == 0) return global_avg_pool(x);
         return (kind == 1 ? max_pool : avg_pool)(x, {draws.between(2, 3), draws.between(1, 2), 1});
       })},
      {"norm", spatial_case([](Draws& draws, const Value& x) {
         Value y =
             draws.between(0, 1) == 0 ? batch_norm("norm", x) : group_norm("norm", x, draws.between(1, 2));
         if (draws.between(0, 1) == 0) y = activation(y, Activation::relu);
         return draws.between(0, 1) == 0 ? max_pool(y, {draws.between(2, 3), 2, 1}) : y;
       })},
      {"norm with frozen statistics",
       {[](Draws& draws) {
          Graph graph({3, 2}, [&](const Value& x) {
            return flatten(
                activation(batch_norm("norm", linear("before", x, draws.between(2, 5))), Activation::tanh));
          });
          freeze(graph, {"*.running_mean"});
          return graph;
        },
        10}},
      {"cnn", model_case(
                  "cnn",
                  [](Draws& draws, ModelSpec& spec) {
                    const std::vector<std::pair<Shape, std::string>> inputs{
                        {{2, 9}, "CL"}, {{4, 5}, "HW"}, {{4, 4, 4, 2}, "DHWC"}};
                    std::tie(spec.input_shape, spec.layout) = inputs.at(draws.between(0, 2));
                    spec.config["channels"] = {"2,3"};
                    spec.config["kernel"] = {"2"};
                    spec.config["norm"] = {std::array{"batch", "group", "none"}.at(draws.between(0, 2))};
                    spec.config["hidden"] = {widths_text(Shape(draws.between(0, 1), 3))};
                  },
                  6)},
      {"layer_norm", operator_case([](Draws&, const Value& x) {
         const Value wide = linear("wide", x, 5);
         return layer_norm("first", wide) + activation(layer_norm("second", wide), Activation::gelu_tanh);
       })},
      {"attention", operator_case([](Draws& draws, const Value& x) {
         const Index heads = draws.between(1, 2);
         const Value qkv = linear("qkv", x, 6 * heads, {.bias = false, .transposed = true});
         return causal_attention(qkv, heads, 0) + causal_attention(qkv, heads, 0.3);
       })},
      {"embedding", token_case(
                        [](Draws& draws) {
                          return Graph({draws.between(1, 4)}, [](const Value& x) {
                            return add_position_embedding("positions", embedding("tokens", x, 5, 3, 1), 4, 1);
                          });
                        },
                        20)},
      {"gpt2", token_case(
                   [](Draws& draws) {
                     const char* dropout = draws.between(0, 1) == 0 ? "0.2" : "0";
                     const ModelOptions sizes = model_with("gpt2", {{"dropout", dropout},
                                                                    {"layers", "1"},
                                                                    {"width", "4"},
                                                                    {"heads", "2"},
                                                                    {"context", "3"},
                                                                    {"vocabulary", "5"}});
                     return ModelSpec{sizes, {3}, 5}.build();
                   },
                   3)},
      {"swiglu", operator_case([](Draws&, const Value& x) {
         const Value gate = linear("gate", x, 5);
         return swiglu(gate, linear("up", x, 5));
       })},
      {"rotary", token_case(
                     [](Draws& draws) {
                       return Graph({draws.between(2, 4)}, [](const Value& tokens) {
                         const Value x = rms_norm("norm", embedding("tokens", tokens, 5, 4, 1), 0.1);
                         const Value q = linear("q", x, 8);
                         return rotary_qkv(q, x, x, rotary_angles(tokens, {1, 0.3F}));
                       });
                     },
                     10)},
      {"llama", decoder_case("llama")},
      {"mistral", decoder_case("mistral")},
      {"qwen2", decoder_case("qwen2")},
      {"qwen3", decoder_case("qwen3")},
      {"resnet18", resnet_case("resnet18")},
      {"resnet50", resnet_case("resnet50")},
      {"mlp", model_case(
                  "mlp",
                  [](Draws& draws, ModelSpec& spec) {
                    spec.input_shape = {draws.between(2, 9)};
                    Shape hidden(draws.between(0, 3));
                    for (Index& width : hidden) width = draws.between(2, 9);
                    spec.config["hidden"] = {widths_text(hidden)};
                  },
                  40)},
      {"all operators together",
       {[](Draws& draws) {
          Graph graph({3, 3}, [&](const Value& x) { return testing::random_graph(draws, x); });
          fuse(graph);
          return graph;
        },
        30}}};
  cases.merge(arithmetic_cases());
  return cases;
}

}  // namespace codistill::testing
