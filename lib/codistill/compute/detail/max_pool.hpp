#pragma once

#include <cmath>

#include "codistill/compute/detail/sites.hpp"

// Max pooling at one site, for the kernels that do it alone and for those that fuse it with a norm.
namespace codistill::detail {

/// The largest of transform(i, x) in a window, for each channel i of a site. As in PyTorch, the first of
/// equal values wins, and so does a NaN.
struct WindowMaximum {
  template <class T, class Transform>
  KOKKOS_FORCEINLINE_FUNCTION WindowMaximum(const Window& window, const Site& site, const T* inputs,
                                            Index channels, const Transform& transform) {
    bool is_first = true;
    for_each_input(window, site, [&](Index number, Index position) {
      const T* x = inputs + position * channels + site.first_channel;
      Site::prefetch_after(x);
      const auto own_tap = static_cast<float>(number);
      if (is_first) {
        site.for_each(
            [&](Index i, float own_input) {
              value[i] = transform(i, own_input);
              input[i] = own_input;
              tap[i] = own_tap;
            },
            x);
      } else {
        site.for_each(
            [&](Index i, float own_input) {
              const float own = transform(i, own_input);
              const float old_value = value[i], old_input = input[i], old_tap = tap[i];
              const bool wins = own > old_value || std::isnan(own);
              value[i] = wins ? own : old_value;
              input[i] = wins ? own_input : old_input;
              tap[i] = wins ? own_tap : old_tap;
            },
            x);
      }
      is_first = false;
    });
  }

  alignas(Site::kAlignment) float value[Site::kChannels];
  float input[Site::kChannels];  ///< Before the transform.
  float tap[Site::kChannels];    ///< Its number, as a float, so that it fits among the activations.
};

/// An output's gradient goes whole to the tap that it chose. It is passed by value, since a load under a
/// condition would keep the caller's loop from being vectorised.
KOKKOS_FORCEINLINE_FUNCTION float gradient_of_tap(Index tap, float chosen_tap, float gradient) {
  return chosen_tap == static_cast<float>(tap) ? gradient : 0;
}

/// The gradient at a site of the input: the sum of those of the outputs that chose it.
struct UnpooledGradient {
  template <class T>
  KOKKOS_FORCEINLINE_FUNCTION UnpooledGradient(const Window& window, const Site& site, const float* taps,
                                               const T* grad_outputs, Index channels) {
    bool is_first = true;
    for_each_output(window, site, [&](Index number, Index position) {
      const Index at = position * channels + site.first_channel;
      if (is_first) {
        site.for_each([&](Index i, float tap, float grad) { value[i] = gradient_of_tap(number, tap, grad); },
                      taps + at, grad_outputs + at);
      } else {
        site.for_each([&](Index i, float tap, float grad) { value[i] += gradient_of_tap(number, tap, grad); },
                      taps + at, grad_outputs + at);
      }
      is_first = false;
    });
    if (is_first) site.for_each([&](Index i) { value[i] = 0; });
  }

  alignas(Site::kAlignment) float value[Site::kChannels];
};

}  // namespace codistill::detail
