#include <numeric>

#include "codistill/check/probe.hpp"
#include "codistill/compute/form_trials.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/strided_gemm.hpp"
#include "codistill/core/device.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/nn/ops.hpp"
#include "codistill/optim/optimizer.hpp"

namespace codistill {
namespace {

using Values = std::vector<float>;

/// One layer after a pass over [[1, 2], [3, 4]], with the sum of its outputs as the loss.
struct Layer {
  Layer(Index width, float weight, float bias)
      : model(Graph({2}, [&](const Value& x) { return linear("layer", x, width); })),
        weight_range(model.range_of(0)),
        bias_range(model.range_of(1)),
        weights("weights", model.layout().size()),
        gradients("gradients", model.layout().size()),
        outputs("outputs", 2 * width) {
    copy(on_device(Values(weight_range.count, weight)), weights.subspan(weight_range));
    copy(on_device(Values(bias_range.count, bias)), weights.subspan(bias_range));
    const auto inputs = on_device(Values{1, 2, 3, 4});
    const Batch batch{.rows = 2, .inputs = {inputs}};
    const auto sum = [&](Range /*rows*/, Floats found) {
      copy(found, outputs);
      fill(found, 1);
    };
    Network(model, Mode::training, batch.rows).train(Weights(model, weights), batch, {}, sum, {gradients});
  }

  Model model;
  Range weight_range, bias_range;
  DeviceBuffer<float> weights, gradients, outputs;
};

Fault linear_layer(const Group& /*group*/) {
  const Layer layer(3, 0.1F, 0);
  const Values outputs = to_host(layer.outputs);
  return first_of(
      {compare("the sum of the outputs", Values{std::reduce(outputs.begin(), outputs.end())}, {3}, 1e-5),
       compare("the weight gradient", to_host(layer.gradients.subspan(layer.weight_range)),
               {4, 6, 4, 6, 4, 6}, 1e-5)});
}

Fault adam_step(const Group& /*group*/) {
  const Layer layer(4, 0.5F, 1);
  Optimizer({}, layer.model.layout(), 0, {})
      .update(Weights(layer.model, layer.weights), layer.gradients, 1e-3, 0);
  return first_of(
      {compare("the weight", to_host(layer.weights.subspan(layer.weight_range)), Values(8, 0.499F), 1e-6),
       compare("the bias", to_host(layer.weights.subspan(layer.bias_range)), Values(4, 0.999F), 1e-6)});
}

Fault matrix_multiplication(const Group& /*group*/) {
  // Primes, so that the library's blocks do not come out even. With 64 rows, our own kernel would take some.
  constexpr Index kM = 61, kN = 131, kK = 97;
  const auto a = random_floats(kM * kK, 1);
  const auto b = random_floats(kK * kN, 2);
  for (int form = 0; form < 16; ++form) {
    const auto vendors = random_floats(kM * kN, 3);
    const auto plain = random_floats(kM * kN, 3);
    Gemm problem{kM,
                 kN,
                 kK,
                 {a.data(), (form & 1) != 0},
                 {b.data(), (form & 2) != 0},
                 vendors.data(),
                 (form & 4) != 0};
    const bool in_order = (form & 8) != 0;
    const ScopedMathMode mode({.is_reproducible = in_order});
    gemm(problem);
    problem.result = plain.data();
    reference_gemm(with_strides(problem));
    const std::string what = in_order ? "the fixed-order gemm" : "the gemm of " + matrix_library();
    Fault fault = compare(what, to_host(vendors), to_host(plain), 1e-4);
    if (!fault.empty()) return fault;
  }
  return {};
}

Fault convolutions(const Group& /*group*/) {
  using detail::try_convolution;
  const auto square = [](WindowAxis axis) { return Window{{}, axis, axis}; };
  return first_of(
      {try_convolution({square({9, 3, 1, 1}), 16, 32, 1, 2}, "a 3x3 convolution", true),
       try_convolution({square({17, 7, 2, 3}), 3, 16, 1, 2}, "a strided 7x7 convolution"),
       try_convolution({square({17, 1, 2}), 32, 16, 1, 2}, "a strided 1x1 convolution"),
       try_convolution({{{}, {}, {70, 5, 1, 4, 2}}, 6, 10, 2, 3}, "a dilated 1-D convolution with groups"),
       try_convolution({{{4, 3, 1, 1}, {4, 3, 1, 1}, {5, 3, 1, 1}}, 4, 8, 1, 2}, "a 3-D convolution")});
}

Fault vendor_forms(const Group& /*group*/) {
  const std::optional<Error> failure = failure_of(verify_all_forms);
  return failure ? failure->what() : "";
}

}  // namespace

DeviceBuffer<float> random_floats(Index count, std::uint64_t seed) {
  DeviceBuffer<float> values("random values", count);
  fill_uniform(values, 1, seed, 0);
  return values;
}

std::vector<Probe> device_probes() {
  std::vector<Probe> probes{
      {Stage::device, "linear layer", "outputs sum to 3.0; weight gradients 4 and 6", linear_layer},
      {Stage::device, "Adam step", "weights 0.5 to 0.499; biases 1.0 to 0.999", adam_step},
      {Stage::device, "matrix product", "the library's equals a plain Kokkos one", matrix_multiplication},
      {Stage::device, "convolution", "the library's equals a plain Kokkos one", convolutions,
       convolution_library().empty() ? "this build has only the plain one" : ""}};
  // First, since the other probes would meet the same mismatch as an error.
  if (backend::is_gpu())
    probes.insert(probes.begin(), {Stage::device, "cuBLAS and cuDNN",
                                   "the forms that exist here equal the plain ones", vendor_forms});
  return probes;
}

}  // namespace codistill
