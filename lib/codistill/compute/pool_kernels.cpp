#include "codistill/compute/pool_kernels.hpp"

#include "codistill/compute/detail/max_pool.hpp"

namespace codistill {
namespace {

using detail::Site;

template <class T>
void max_forward(const Window& window, Index channels, DeviceSpan<const T> x, DeviceSpan<T> y, Floats taps) {
  const T* input = x.data();
  T* output = y.data();
  float* tap = taps.empty() ? nullptr : taps.data();
  detail::for_each_site(
      "max pool", {0, y.size() / channels}, window.outputs(), channels, KOKKOS_LAMBDA(const Site& site) {
        const detail::WindowMaximum maximum(window, site, input, channels,
                                            [](Index, float value) { return value; });
        const Index at = site.position * channels + site.first_channel;
        site.store(output + at, false, [&](Index i) { return maximum.value[i]; });
        if (tap != nullptr) site.store(tap + at, false, [&](Index i) { return maximum.tap[i]; });
      });
}

template <class T>
void max_backward(const Window& window, Index channels, ConstFloats taps, DeviceSpan<const T> grad_y,
                  DeviceSpan<T> grad_x, bool accumulate) {
  const float* tap = taps.data();
  const T* from = grad_y.data();
  T* to = grad_x.data();
  detail::for_each_site(
      "max pool backward", {0, grad_x.size() / channels}, window.inputs(), channels,
      KOKKOS_LAMBDA(const Site& site) {
        const detail::UnpooledGradient gradient(window, site, tap, from, channels);
        site.store(to + site.position * channels + site.first_channel, accumulate,
                   [&](Index i) { return gradient.value[i]; });
      });
}

template <class T>
void average_forward(const Window& window, Index channels, DeviceSpan<const T> x, DeviceSpan<T> y) {
  const T* from = x.data();
  T* to = y.data();
  const auto taps = static_cast<double>(window.taps());
  detail::for_each_site(
      "average pool", {0, y.size() / channels}, window.outputs(), channels, KOKKOS_LAMBDA(const Site& site) {
        double sums[Site::kChannels] = {};  // A window may be a whole volume.
        detail::for_each_input(window, site, [&](Index /*tap*/, Index position) {
          site.for_each([&](Index i, float value) { sums[i] += value; },
                        from + position * channels + site.first_channel);
        });
        site.store(to + site.position * channels + site.first_channel, false,
                   [&](Index i) { return static_cast<float>(sums[i] / taps); });
      });
}

template <class T>
void average_backward(const Window& window, Index channels, DeviceSpan<const T> grad_y, DeviceSpan<T> grad_x,
                      bool accumulate) {
  const T* from = grad_y.data();
  T* to = grad_x.data();
  const float share = 1 / static_cast<float>(window.taps());
  detail::for_each_site(
      "average pool backward", {0, grad_x.size() / channels}, window.inputs(), channels,
      KOKKOS_LAMBDA(const Site& site) {
        float sums[Site::kChannels] = {};
        detail::for_each_output(window, site, [&](Index /*tap*/, Index position) {
          site.for_each([&](Index i, float value) { sums[i] += value; },
                        from + position * channels + site.first_channel);
        });
        site.store(to + site.position * channels + site.first_channel, accumulate,
                   [&](Index i) { return sums[i] * share; });
      });
}

}  // namespace

void max_pool_forward(const Window& window, Index channels, ConstTypedSpan x, TypedSpan y, Floats taps) {
  y.visit([&]<class T>(DeviceSpan<T> typed) { max_forward(window, channels, x.as<T>(), typed, taps); });
}

void max_pool_backward(const Window& window, Index channels, ConstFloats taps, ConstTypedSpan grad_y,
                       TypedSpan grad_x, bool accumulate) {
  grad_x.visit([&]<class T>(DeviceSpan<T> typed) {
    max_backward(window, channels, taps, grad_y.as<T>(), typed, accumulate);
  });
}

void average_pool_forward(const Window& window, Index channels, ConstTypedSpan x, TypedSpan y) {
  y.visit([&]<class T>(DeviceSpan<T> typed) { average_forward(window, channels, x.as<T>(), typed); });
}

void average_pool_backward(const Window& window, Index channels, ConstTypedSpan grad_y, TypedSpan grad_x,
                           bool accumulate) {
  grad_x.visit([&]<class T>(DeviceSpan<T> typed) {
    average_backward(window, channels, grad_y.as<T>(), typed, accumulate);
  });
}

}  // namespace codistill
