#include "codistill/model/perceptron.hpp"

#include "codistill/compute/metric_kernels.hpp"

#include <fmt/core.h>

#include <cmath>
#include <utility>

namespace codistill {
namespace {

Index widest_hidden(const Shape& widths) {
  return widths.size() > 2 ? *std::max_element(widths.begin() + 1, widths.end() - 1) : 0;
}

}  // namespace

Perceptron::Perceptron(PerceptronSpec spec, int team_size, RowLimits rows)
    : spec_(std::move(spec)),
      layout_(layers_of(spec_.widths), team_size, Layout::kBucketSize, spec_.reproducible ? kNormChunk : 1) {
  for (Index layer = 0; layer < last_layer(); ++layer) {
    activations_.emplace_back("activations", rows.training * spec_.widths[layer + 1]);
    slopes_.emplace_back("slopes", keeps_slopes() ? activations_.back().size() : 0);
  }
  for (auto& buffer : scratch_) {
    buffer = {"layer scratch", std::max(rows.training, rows.prediction) * widest_hidden(spec_.widths)};
  }
}

std::vector<std::vector<TensorSpec>> Perceptron::layers_of(const Shape& widths) {
  std::vector<std::vector<TensorSpec>> layers;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    layers.push_back({{fmt::format("layers.{}.weight", i), {widths[i + 1], widths[i]}},
                      {fmt::format("layers.{}.bias", i), {widths[i + 1]}}});
  }
  return layers;
}

double Perceptron::parameter_count(const Shape& widths) {
  double count = 0;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    count += (static_cast<double>(widths[i]) + 1) * static_cast<double>(widths[i + 1]);
  }
  return count;
}

double Perceptron::working_bytes(const Shape& widths, RowLimits rows) {
  double values = static_cast<double>(std::max(rows.training, rows.prediction)) *
                  static_cast<double>(widest_hidden(widths));
  for (std::size_t i = 1; i + 1 < widths.size(); ++i) {
    values += static_cast<double>(rows.training) * static_cast<double>(widths[i]);
  }
  return 2 * values * sizeof(float);
}

void Perceptron::initialize(Floats weights, std::uint64_t seed) const {
  for (int layer = 0; layer <= last_layer(); ++layer) {
    const auto bound = static_cast<float>(1 / std::sqrt(spec_.widths[layer]));
    fill_uniform(weights.window(weight_of(layer)), bound, seed, 2 * layer);
    fill_uniform(weights.window(bias_of(layer)), bound, seed, 2 * layer + 1);
  }
}

void Perceptron::apply(Index layer, ConstFloats weights, ConstFloats inputs, Floats outputs,
                       Floats slopes) const {
  const Index width = spec_.widths[layer + 1];
  multiply({.rows = outputs.size() / width,
            .columns = width,
            .depth = spec_.widths[layer],
            .a = {inputs.data()},
            .b = {weights.window(weight_of(layer)).data(), true},
            .result = outputs.data(),
            .precision = spec_.precision,
            .in_order = spec_.reproducible});
  const Activation activation = layer == last_layer() ? Activation::none : spec_.activation;
  add_bias_and_activate(activation, weights.window(bias_of(layer)), outputs, slopes);
}

void Perceptron::forward(ConstFloats weights, const Batch& batch, DropoutKey key, Floats outputs) {
  ConstFloats inputs = batch.inputs;
  for (int layer = 0; layer < last_layer(); ++layer) {
    const Index width = spec_.widths[layer + 1];
    const Floats values = activations_[layer].first(batch.rows * width);
    apply(layer, weights, inputs, values, slopes_[layer]);
    if (spec_.dropout > 0) drop_out(spec_.dropout, key, layer, width, values, slopes_[layer]);
    inputs = values;
  }
  apply(last_layer(), weights, inputs, outputs.first(batch.rows * this->outputs()), {});
}

void Perceptron::predict(ConstFloats weights, const Batch& batch, Floats outputs) {
  ConstFloats inputs = batch.inputs;
  for (Index layer = 0; layer <= last_layer(); ++layer) {
    const Floats room = layer == last_layer() ? outputs : scratch_.at(layer % 2);
    const Floats values = room.first(batch.rows * spec_.widths[layer + 1]);
    apply(layer, weights, inputs, values, {});
    inputs = values;
  }
}

void Perceptron::backward(const Layout::Bucket& bucket, ConstFloats weights, const Batch& batch,
                          ConstFloats output_gradient, Floats gradients, bool accumulate) {
  for (Index layer = bucket.layers.end() - 1; layer >= bucket.layers.first; --layer) {
    const Index fan_in = spec_.widths[layer];
    const Index width = spec_.widths[layer + 1];
    const ConstFloats errors = layer == last_layer() ? output_gradient : scratch_.at(layer % 2);
    const ConstFloats inputs = layer == 0 ? batch.inputs : activations_[layer - 1];
    multiply({.rows = width,
              .columns = fan_in,
              .depth = batch.rows,
              .a = {errors.data(), true},
              .b = {inputs.data()},
              .result = gradients.window(weight_of(layer)).data(),
              .accumulate = accumulate,
              .precision = spec_.precision,
              .in_order = spec_.reproducible,
              .grain_depth = batch.grain_rows});
    sum_columns(errors.first(batch.rows * width), gradients.window(bias_of(layer)), accumulate,
                batch.grain_rows);
    if (layer == 0) break;

    const Floats errors_below = scratch_.at((layer - 1) % 2).first(batch.rows * fan_in);
    multiply({.rows = batch.rows,
              .columns = fan_in,
              .depth = width,
              .a = {errors.data()},
              .b = {weights.window(weight_of(layer)).data()},
              .result = errors_below.data(),
              .precision = spec_.precision,
              .in_order = spec_.reproducible});
    if (keeps_slopes()) {
      multiply_elements(errors_below, slopes_[layer - 1]);
    } else {
      gate_by_relu(errors_below, inputs);
    }
  }
}

}  // namespace codistill
