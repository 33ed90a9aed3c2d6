#include "convolution.hpp"

#include <vector>

#include "mock.hpp"

namespace mock {
namespace {

/// product(the indices in x, w and y) for each multiplication of the convolution.
template <class Product>
void for_each_product(const Convolution& c, const Product& product) {
  const auto &x = c.shapes[0], &w = c.shapes[1], &y = c.shapes[2];
  const long taps = w[2] * w[3] * w[4];
  // visit(output, tap, input), each counted on from those of the axes before.
  const auto along = [&](int axis, long outputs, long taps_before, long inputs, const auto& visit) {
    for (long output = 0; output < y[axis]; ++output) {
      for (long tap = 0; tap < w[axis]; ++tap) {
        const long at = output * c.stride[axis] + tap * c.dilation[axis] - c.padding[axis];
        if (at >= 0 && at < x[axis])
          visit(outputs * y[axis] + output, taps_before * w[axis] + tap, inputs * x[axis] + at);
      }
    }
  };
  const long of_group = w[0] / (x[1] / w[1]);
  const auto over_channels = [&](long output, long tap, long input) {
    for (long group = 0, k = 0; k < w[0]; ++group) {
      for (const long end = k + of_group; k < end; ++k) {
        for (long i = 0; i < w[1]; ++i)
          product({input * x[1] + group * w[1] + i, (k * taps + tap) * w[1] + i, output * y[1] + k});
      }
    }
  };
  const auto over_width = [&](long output, long tap, long input) {
    along(4, output, tap, input, over_channels);
  };
  const auto over_height = [&](long output, long tap, long input) {
    along(3, output, tap, input, over_width);
  };
  for (long sample = 0; sample < y[0]; ++sample) along(2, sample, 0, sample, over_height);
}

}  // namespace

bool Convolution::has_fitting_shapes() const {
  const auto& [x, w, y] = shapes;
  bool fit = x[0] == y[0] && x[1] % w[1] == 0 && y[1] == w[0];
  for (int axis = 2; axis < 5; ++axis) {
    const long span = (w[axis] - 1) * dilation[axis] + 1;
    fit = fit && y[axis] == 1 + (x[axis] + 2 * padding[axis] - span) / stride[axis];
  }
  return fit;
}

void Convolution::compute() const {
  const auto size_of = [&](int i) {
    const Axes& shape = shapes.at(i);
    return shape[0] * shape[1] * shape[2] * shape[3] * shape[4];
  };
  const auto factors = [&](int i) {
    std::vector<float> values(size_of(i));
    for (long at = 0; float& value : values) {
      value = load(tensors.at(i), at++, is_bfloat16);
      value = is_tf32 ? as_tf32(value) : value;
    }
    return values;
  };
  const int left = (result + 1) % 3, right = (result + 2) % 3;
  const std::vector<float> a = factors(left), b = factors(right);
  std::vector<double> sums(size_of(result));
  for_each_product(*this,
                   [&](const std::array<long, 3>& at) { sums[at[result]] += a[at[left]] * b[at[right]]; });
  for (long i = 0; i < std::ssize(sums); ++i)
    store(tensors.at(result), i, is_bfloat16, factor * static_cast<float>(sums[i]));
}

}  // namespace mock
