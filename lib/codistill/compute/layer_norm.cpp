#include "codistill/compute/layer_norm.hpp"

#include "codistill/compute/detail/reductions.hpp"

namespace codistill {

namespace {

template <class X, class Y>
void normalize_rows(const LayerNormInputs& p, const X* inputs, double epsilon, DeviceSpan<Y> y) {
  const Index width = p.weight.size();
  const double share = 1 / static_cast<double>(width);
  const float *weight = p.weight.data(), *bias = p.bias.data();
  Y* outputs = y.data();
  float* moments = p.moments.empty() ? nullptr : p.moments.data();
  detail::for_each_row(
      "layer norm", y.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const X* x = inputs + row.index() * width;
        Y* out = outputs + row.index() * width;
        const auto mean =
            static_cast<float>(share * row.sum([&](Index c) { return static_cast<float>(x[c]); }));
        const double variance = share * row.sum([&](Index c) { return (x[c] - mean) * (x[c] - mean); });
        const float inverse_std = 1 / std::sqrt(static_cast<float>(variance + epsilon));
        row.for_each([&](Index c) { out[c] = (x[c] - mean) * inverse_std * weight[c] + bias[c]; });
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
  detail::for_each_row(
      "layer norm backward", grad_x.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const Index at = row.index() * width;
        const float mean = moments[2 * row.index()], inverse_std = moments[2 * row.index() + 1];
        const auto standardized = [&](Index c) { return (inputs[at + c] - mean) * inverse_std; };
        const auto grad = [&](Index c) { return from[at + c] * weight[c]; };
        const auto mean_grad = static_cast<float>(share * row.sum(grad));
        const auto mean_product =
            static_cast<float>(share * row.sum([&](Index c) { return grad(c) * standardized(c); }));
        const auto result = [&](Index c) {
          return inverse_std * (grad(c) - mean_grad - mean_product * standardized(c));
        };
        if (accumulate) {
          row.for_each([&](Index c) { to[at + c] = to[at + c] + result(c); });
        } else {
          row.for_each([&](Index c) { to[at + c] = result(c); });
        }
      });
}

template <class X, class Y>
void sum_weight_gradients(const LayerNormInputs& p, const X* x, DeviceSpan<const Y> grad_y,
                          Floats grad_weight, bool accumulate) {
  const Index width = p.weight.size();
  const float* moments = p.moments.data();
  const Y* grad = grad_y.data();
  float* sum = grad_weight.data();
  detail::sum_each_column(
      "layer norm weight gradient", grad_y.size() / width, width,
      KOKKOS_LAMBDA(Index r, Index c) {
        return grad[r * width + c] * (x[r * width + c] - moments[2 * r]) * moments[2 * r + 1];
      },
      KOKKOS_LAMBDA(Index c, float total) { sum[c] = accumulate ? sum[c] + total : total; });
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

void layer_norm_weight_gradient(const LayerNormInputs& p, ConstTypedSpan grad_y, Floats grad_weight,
                                bool accumulate) {
  if (grad_weight.empty()) return;
  p.x.data().visit([&](auto* x) {
    grad_y.visit([&](auto from) { sum_weight_gradients(p, x, from, grad_weight, accumulate); });
  });
}

}  // namespace codistill
