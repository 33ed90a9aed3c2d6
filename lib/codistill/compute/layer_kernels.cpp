#include "codistill/compute/layer_kernels.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/reductions.hpp"
#include "codistill/core/random.hpp"

namespace codistill {
namespace {

struct Activated {
  float value;
  float slope;
};

template <Activation Kind>
KOKKOS_FORCEINLINE_FUNCTION Activated activated(float z) {
  if constexpr (Kind == Activation::relu) {
    return {z <= 0 ? 0.0F : z, z <= 0 ? 0.0F : 1.0F};  // Written so that a NaN stays one.
  } else if constexpr (Kind == Activation::gelu) {
    const float share = detail::normal_distribution(z);
    return {z * share, share + z * 0.398942280F * detail::exponential(-0.5F * z * z)};
  } else if constexpr (Kind == Activation::tanh) {
    const float value = detail::hyperbolic_tangent(z);
    return {value, 1 - value * value};
  } else {
    return {z, 1};
  }
}

template <Activation Kind>
void activate(ConstFloats biases, Floats values, Floats slopes) {
  const Index width = biases.size();
  const float* bias = biases.data();
  float* value = values.data();
  float* slope = slopes.data();
  if (slopes.empty()) {
    detail::for_each(
        "activate", values.size() / width, width, KOKKOS_LAMBDA(Index r, Index c) {
          value[r * width + c] = activated<Kind>(value[r * width + c] + bias[c]).value;
        });
  } else {
    detail::for_each(
        "activate with slopes", values.size() / width, width, KOKKOS_LAMBDA(Index r, Index c) {
          const Activated result = activated<Kind>(value[r * width + c] + bias[c]);
          value[r * width + c] = result.value;
          slope[r * width + c] = result.slope;
        });
  }
}

}  // namespace

void fill_uniform(Floats values, float bound, std::uint64_t seed, int tensor) {
  float* value = values.data();
  detail::for_each(
      "fill uniform", values.size(), KOKKOS_LAMBDA(Index i) {
        value[i] = bound * (2 * unit_interval(random_words(seed, Draw::weights, tensor, 0, i).v[0]) - 1);
      });
}

void add_bias_and_activate(Activation activation, ConstFloats bias, Floats values, Floats slopes) {
  switch (activation) {
    case Activation::relu: return activate<Activation::relu>(bias, values, slopes);
    case Activation::gelu: return activate<Activation::gelu>(bias, values, slopes);
    case Activation::tanh: return activate<Activation::tanh>(bias, values, slopes);
    case Activation::none: return activate<Activation::none>(bias, values, slopes);
  }
}

void drop_out(float probability, DropoutKey key, int layer, Index width, Floats values, Floats slopes) {
  float* value = values.data();
  float* slope = slopes.data();
  const float boost = 1 / (1 - probability);
  const Index rows = values.size() / width;
  const auto words = KOKKOS_LAMBDA(Index r, Index c) {
    return random_words(key.seed, Draw::dropout, layer, static_cast<std::uint32_t>(key.step),
                        (key.first_row + r) * width + c);
  };
  const auto mask = KOKKOS_LAMBDA(Index at, std::uint32_t word) {
    const float factor = unit_interval(word) < probability ? 0 : boost;
    value[at] *= factor;
    slope[at] *= factor;
  };
  // A draw gives four words: one for each quarter of the row, so that neighbouring lanes touch neighbouring
  // values.
  const Index quarter = width / 4;
  detail::for_each(
      "dropout", rows, quarter, KOKKOS_LAMBDA(Index r, Index c) {
        const auto drawn = words(r, c);
        mask(r * width + c, drawn.v[0]);
        mask(r * width + quarter + c, drawn.v[1]);
        mask(r * width + 2 * quarter + c, drawn.v[2]);
        mask(r * width + 3 * quarter + c, drawn.v[3]);
      });
  detail::for_each(
      "dropout of the last columns", rows, width % 4,
      KOKKOS_LAMBDA(Index r, Index c) { mask(r * width + 4 * quarter + c, words(r, 4 * quarter + c).v[0]); });
}

void add_elements(Floats values, ConstFloats others) {
  float* value = values.data();
  const float* other = others.data();
  detail::for_each(
      "add elements", values.size(), KOKKOS_LAMBDA(Index i) { value[i] += other[i]; });
}

void gate_by_relu(Floats errors, ConstFloats activations) {
  float* error = errors.data();
  const float* activation = activations.data();
  detail::for_each(
      "gate by relu", errors.size(), KOKKOS_LAMBDA(Index i) {
        const float passed = error[i];
        error[i] = activation[i] <= 0 ? 0 : passed;
      });
}

void multiply_elements(Floats values, ConstFloats factors) {
  float* value = values.data();
  const float* factor = factors.data();
  detail::for_each(
      "multiply elements", values.size(), KOKKOS_LAMBDA(Index i) { value[i] *= factor[i]; });
}

void sum_columns(ConstFloats matrix, Floats sums, bool accumulate, Index grain_rows) {
  const Index width = sums.size();
  const float* value = matrix.data();
  float* sum = sums.data();
  detail::sum_each_column(
      "sum columns", matrix.size() / width, width, grain_rows,
      KOKKOS_LAMBDA(Index r, Index c) { return value[r * width + c]; },
      KOKKOS_LAMBDA(Index c, float total) { sum[c] = accumulate ? sum[c] + total : total; });
}

}  // namespace codistill
