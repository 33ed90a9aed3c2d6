#include "codistill/compute/layer_norm.hpp"

#include "codistill/compute/detail/column_sums.hpp"
#include "codistill/compute/detail/reductions.hpp"

namespace codistill {

namespace {

template <class X, class Y>
void normalize_rows(const LayerNormInputs& p, const X* inputs, double epsilon, DeviceSpan<Y> y) {
  const Index width = p.weight.size();
  const double share = 1 / static_cast<double>(width);
  const bool centers = !p.bias.empty();
  const float *weight = p.weight.data(), *bias = centers ? p.bias.data() : weight;
  Y* outputs = y.data();
  float* moments = p.moments.empty() ? nullptr : p.moments.data();
  detail::for_each_row(
      "layer norm", y.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const X* x = inputs + row.index() * width;
        Y* out = outputs + row.index() * width;
        const auto mean =
            static_cast<float>(centers ? share * row.sum([](Index, float value) { return value; }, x) : 0);
        const double variance =
            share * row.sum([&](Index, float value) { return (value - mean) * (value - mean); }, x);
        const float inverse_std = 1 / std::sqrt(static_cast<float>(variance + epsilon));
        row.for_each(
            [&](Index, Y& result, float value, float factor, float shift) {
              result = (value - mean) * inverse_std * factor + (centers ? shift : 0);
            },
            detail::written(out), x, weight, bias);
        if (moments == nullptr) return;
        row.once([&] {
          moments[2 * row.index()] = mean;
          moments[2 * row.index() + 1] = inverse_std;
        });
      });
}

template <class X, class Y>
void differentiate_rows(const LayerNormInputs& p, const Y* from, DeviceSpan<X> grad_x, bool accumulate) {
  const Index width = p.weight.size();
  const double share = 1 / static_cast<double>(width);
  const X* inputs = p.x.data().as<X>();
  const float *weight = p.weight.data(), *moments = p.moments.data();
  X* to = grad_x.data();
  const bool centers = !p.bias.empty();
  detail::for_each_row(
      "layer norm backward", grad_x.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const Index at = row.index() * width;
        const float mean = moments[2 * row.index()], inverse_std = moments[2 * row.index() + 1];
        const X* x = inputs + at;
        const Y* grad_y = from + at;
        const auto standardized = [&](float value) { return (value - mean) * inverse_std; };
        const auto mean_grad = static_cast<float>(
            centers ? share * row.sum([](Index, float grad, float factor) { return grad * factor; }, grad_y,
                                      weight)
                    : 0);
        const auto mean_product = static_cast<float>(
            share * row.sum([&](Index, float grad, float factor,
                                float value) { return grad * factor * standardized(value); },
                            grad_y, weight, x));
        const auto result = [&](float grad, float factor, float value) {
          return inverse_std * (grad * factor - mean_grad - mean_product * standardized(value));
        };
        if (accumulate) {
          row.for_each([&](Index, X& sum, const auto&... values) { sum = sum + result(values...); }, to + at,
                       grad_y, weight, x);
        } else {
          row.for_each([&](Index, X& out, const auto&... values) { out = result(values...); },
                       detail::written(to + at), grad_y, weight, x);
        }
      });
}

template <class X, class Y>
void sum_parameter_gradients(const LayerNormInputs& p, const X* x, DeviceSpan<const Y> grad_y,
                             SumTarget of_weights, SumTarget of_biases) {
  const Index width = p.weight.size();
  const float* moments = p.moments.data();
  const Y* grads = grad_y.data();
  float* weight = of_weights.values.empty() ? nullptr : of_weights.values.data();
  float* bias = of_biases.values.empty() ? nullptr : of_biases.values.data();
  const bool adds_to_weight = of_weights.accumulate, adds_to_bias = of_biases.accumulate;
  detail::sum_each_column<float, 2>(
      "layer norm parameter gradients", {.rows = grad_y.size() / width, .width = width},
      KOKKOS_LAMBDA(const detail::Strip& strip, float* of_weight, float* of_bias) {
        strip.for_each(
            [&](Index row, Index i, float grad, float value) {
              of_weight[i] += grad * (value - moments[2 * row]) * moments[2 * row + 1];
              of_bias[i] += grad;
            },
            grads, x);
      },
      KOKKOS_LAMBDA(Index /*block*/, Index c, double of_weight, double of_bias) {
        detail::store_sum(weight, c, of_weight, adds_to_weight);
        detail::store_sum(bias, c, of_bias, adds_to_bias);
      });
}

}  // namespace

void layer_norm_forward(const LayerNormInputs& p, double epsilon, TypedSpan y) {
  p.x.data().visit([&](auto* x) { y.visit([&](auto outputs) { normalize_rows(p, x, epsilon, outputs); }); });
}

void layer_norm_input_gradient(const LayerNormInputs& p, ConstTypedSpan grad_y, TypedSpan grad_x,
                               bool accumulate) {
  if (grad_x.empty()) return;
  grad_y.data().visit(
      [&](auto* from) { grad_x.visit([&](auto to) { differentiate_rows(p, from, to, accumulate); }); });
}

void layer_norm_parameter_gradients(const LayerNormInputs& p, ConstTypedSpan grad_y, SumTarget of_weights,
                                    SumTarget of_biases) {
  if (of_weights.values.empty() && of_biases.values.empty()) return;
  p.x.data().visit([&](auto* x) {
    grad_y.visit([&](auto from) { sum_parameter_gradients(p, x, from, of_weights, of_biases); });
  });
}

}  // namespace codistill
