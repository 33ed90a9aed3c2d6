#pragma once

#include <array>
#include <vector>

#include "codistill/compute/matmul.hpp"
#include "codistill/model/model.hpp"

namespace codistill {

struct PerceptronSpec {
  Shape widths;  ///< Inputs, hidden layers, outputs.
  Activation activation = Activation::relu;
  float dropout = 0;
  Precision precision = Precision::fp32;
  bool reproducible = false;
};

/// The most rows that one call will bring.
struct RowLimits {
  Index training;
  Index prediction;
};

/// Fully connected layers, with an activation and dropout after each but the last.
class Perceptron final : public Model {
 public:
  Perceptron(PerceptronSpec spec, int team_size, RowLimits rows);

  static std::vector<std::vector<TensorSpec>> layers_of(const Shape& widths);
  /// In floating point, so that absurd sizes can be refused before they overflow.
  static double parameter_count(const Shape& widths);
  static double working_bytes(const Shape& widths, RowLimits rows);

  const Layout& layout() const override { return layout_; }
  Index outputs() const override { return spec_.widths.back(); }
  void initialize(Floats weights, std::uint64_t seed) const override;
  void forward(ConstFloats weights, const Batch& batch, DropoutKey key, Floats outputs) override;
  void predict(ConstFloats weights, const Batch& batch, Floats outputs) override;
  void backward(const Layout::Bucket& bucket, ConstFloats weights, const Batch& batch,
                ConstFloats output_gradient, Floats gradients, bool accumulate) override;

 private:
  Index last_layer() const { return std::ssize(spec_.widths) - 2; }
  /// Where the activations tell the derivatives, none are kept.
  bool keeps_slopes() const { return spec_.activation != Activation::relu || spec_.dropout > 0; }
  Range weight_of(Index layer) const { return layout_.tensors()[2 * layer].place; }
  Range bias_of(Index layer) const { return layout_.tensors()[2 * layer + 1].place; }
  void apply(Index layer, ConstFloats weights, ConstFloats inputs, Floats outputs, Floats slopes) const;

  PerceptronSpec spec_;
  Layout layout_;
  std::vector<DeviceBuffer<float>> activations_;  ///< Of each hidden layer.
  std::vector<DeviceBuffer<float>> slopes_;
  /// Layers take turns: for predict()'s values and backward()'s errors.
  std::array<DeviceBuffer<float>, 2> scratch_;
};

}  // namespace codistill
