#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/max_pool.hpp"
#include "codistill/compute/detail/strips.hpp"
#include "codistill/compute/norm_kernels.hpp"

// The passes of a norm over whole tensors, once norm_kernels.cpp has computed their coefficients.
namespace codistill {
namespace {

using detail::ColumnValues;
using detail::Site;
using detail::Strip;

/// Written so that a NaN stays one.
KOKKOS_FORCEINLINE_FUNCTION float at_least(float floor, float value) {
  return value <= floor ? floor : value;
}

detail::ColumnShape columns_of(const NormCoefficients& coefficients) {
  return {coefficients.shape.batch, coefficients.shape.positions, coefficients.shape.channels};
}

/// How far apart the coefficients of two samples lie.
Index sample_stride(const NormCoefficients& coefficients) {
  return coefficients.shape.batch > 1 ? coefficients.shape.channels : 0;
}

template <class T>
void normalize_values(const NormCoefficients& coefficients, float floor, const FusedPool* pool,
                      const T* input, DeviceSpan<T> y) {
  const Index channels = coefficients.shape.channels;
  const float *scale = coefficients.scale.data(), *shift = coefficients.shift.data();
  const Index stride = sample_stride(coefficients);
  T* output = y.data();
  const Range positions{0, y.size() / channels};
  if (pool == nullptr) {
    return detail::for_each_strip(
        "normalize", columns_of(coefficients), KOKKOS_LAMBDA(const Strip& strip) {
          const ColumnValues factor = strip.of_columns(scale), term = strip.of_columns(shift);
          strip.for_each(
              [&](Index, Index i, T& result, float x) { result = at_least(floor, x * factor[i] + term[i]); },
              detail::written(output), input);
        });
  }
  const Window window = pool->window;
  float* taps = pool->taps.empty() ? nullptr : pool->taps.data();
  T* winners = pool->inputs.data().as<T>();
  detail::for_each_site</*IsHot=*/true>(
      "normalize and pool", positions, window.outputs(), channels, KOKKOS_LAMBDA(const Site& site) {
        const Index at = site.position * channels + site.first_channel;
        const Index own = site.sample * stride + site.first_channel;
        const detail::WindowMaximum maximum(window, site, input, channels, [&](Index i, float value) {
          return value * scale[own + i] + shift[own + i];
        });
        Site::prefetch_after(output + at);
        site.store(output + at, false, [&](Index i) { return at_least(floor, maximum.value[i]); });
        if (taps == nullptr) return;
        Site::prefetch_after(taps + at);
        Site::prefetch_after(winners + at);
        site.for_each(
            [&](Index i, float& tap, T& winner) {
              tap = maximum.tap[i];
              winner = detail::exactly<T>(maximum.input[i]);
            },
            detail::written(taps + at), detail::written(winners + at));
      });
}

/// Without a pool. `Result` is T* to add to grad_x, or a written() one.
template <class T, class Result>
void differentiate_strips(const NormCoefficients& coefficients, NormBackwardFactors factors, float floor,
                          const T* input, const T* from, Result to) {
  const float *scales = coefficients.scale.data(), *shifts = coefficients.shift.data();
  const float *x_factors = factors.x_factor.data(), *offsets = factors.offset.data();
  detail::for_each_strip(
      "normalize backward", columns_of(coefficients), KOKKOS_LAMBDA(const Strip& strip) {
        const ColumnValues scale = strip.of_columns(scales), shift = strip.of_columns(shifts),
                           x_factor = strip.of_columns(x_factors), offset = strip.of_columns(offsets);
        Site::prefetch_after(input + strip.start());
        Site::prefetch_after(&to[strip.start()]);
        strip.for_each(
            [&](Index, Index i, T& result, float x, float passed) {
              const float gradient = x * scale[i] + shift[i] <= floor ? 0 : passed;
              const float value = gradient * scale[i] + (x * x_factor[i] + offset[i]);
              result = std::is_pointer_v<Result> ? result + value : value;
            },
            to, input, from);
      });
}

/// Writes grad_x at one position, from gradient(i, more[i]...), which is that of x · scale + shift.
template <class T>
struct InputGradient {
  template <class Gradient, class... More>
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Site& site, Index position, const Gradient& gradient,
                                              const More*... more) const {
    const Index at = position * channels + site.first_channel;
    const Index own = site.sample * stride + site.first_channel;
    Site::prefetch_after(input + at);
    Site::prefetch_after(to + at);
    site.store(
        to + at, accumulate,
        [&](Index i, float x, float of_grad, float of_x, float term, const More&... others) {
          return gradient(i, others...) * of_grad + (x * of_x + term);
        },
        input + at, scale + own, x_factor + own, offset + own, more...);
  }

  const T* input;
  const float *scale, *x_factor, *offset;
  T* to;
  Index channels, stride;
  bool accumulate;
};

template <class T>
void differentiate_pooled(const NormCoefficients& coefficients, NormBackwardFactors factors,
                          const FusedPool* pool, const T* input, const T* from, DeviceSpan<T> grad_x,
                          bool accumulate) {
  const Index channels = coefficients.shape.channels;
  const InputGradient<T> store{input,
                               coefficients.scale.data(),
                               factors.x_factor.data(),
                               factors.offset.data(),
                               grad_x.data(),
                               channels,
                               sample_stride(coefficients),
                               accumulate};
  const Range positions{0, grad_x.size() / channels};
  const Window window = pool->window;
  const float* taps = pool->taps.data();
  // Finding an input's windows costs more than its arithmetic, so where it can, the loop goes by window.
  if (window.tiles_input()) {
    return detail::for_each_site</*IsHot=*/true>(
        "unpool windows and normalize backward", {0, positions.count / window.taps()}, window.outputs(),
        channels, KOKKOS_LAMBDA(const Site& site) {
          const Index at = site.position * channels + site.first_channel;
          Site::prefetch_after(taps + at);
          Site::prefetch_after(from + at);
          detail::for_each_input(window, site, [&](Index tap, Index position) {
            store(
                site, position,
                [&](Index, float chosen, float grad) { return detail::gradient_of_tap(tap, chosen, grad); },
                taps + at, from + at);
          });
        });
  }
  detail::for_each_site(
      "unpool and normalize backward", positions, window.inputs(), channels, KOKKOS_LAMBDA(const Site& site) {
        const detail::UnpooledGradient gradient(window, site, taps, from, channels);
        store(site, site.position, [&](Index i) { return gradient.value[i]; });
      });
}

}  // namespace

void normalize(const NormCoefficients& coefficients, float floor, const FusedPool* pool, ConstTypedSpan x,
               TypedSpan y) {
  y.visit([&]<class T>(DeviceSpan<T> typed) {
    normalize_values(coefficients, floor, pool, x.data().as<T>(), typed);
  });
}

void normalize_backward(const NormCoefficients& coefficients, NormBackwardFactors factors, float floor,
                        const FusedPool* pool, ConstTypedSpan x, ConstTypedSpan grad_y, TypedSpan grad_x,
                        bool accumulate) {
  if (grad_x.empty()) return;
  grad_x.visit([&]<class T>(DeviceSpan<T> typed) {
    const T *input = x.data().as<T>(), *from = grad_y.data().as<T>();
    if (pool != nullptr)
      return differentiate_pooled(coefficients, factors, pool, input, from, typed, accumulate);
    if (accumulate) return differentiate_strips(coefficients, factors, floor, input, from, typed.data());
    differentiate_strips(coefficients, factors, floor, input, from, detail::written(typed.data()));
  });
}

}  // namespace codistill
