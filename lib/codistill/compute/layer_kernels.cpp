#include "codistill/compute/layer_kernels.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/reductions.hpp"
#include "codistill/core/random.hpp"

namespace codistill {
namespace {

struct Activated {
  float value;
  float derivative;
};

template <Activation Kind>
KOKKOS_FORCEINLINE_FUNCTION Activated activated(float z) {
  if constexpr (Kind == Activation::relu) {
    return {z <= 0 ? 0.0F : z, z <= 0 ? 0.0F : 1.0F};  // Written so that a NaN stays one.
  } else if constexpr (Kind == Activation::gelu) {
    const float share = detail::normal_distribution(z);
    return {z * share, share + z * 0.398942280F * detail::exponential(-0.5F * z * z)};
  } else if constexpr (Kind == Activation::gelu_tanh) {
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    constexpr float kLinear = 1.59576912F, kCubic = 0.044715F * kLinear;
    const float exponent = -z * (kLinear + kCubic * z * z);
    const float share = 1 / (1 + detail::exponential(exponent > 80 ? 80 : exponent));
    return {z * share, share + z * share * (1 - share) * (kLinear + 3 * kCubic * z * z)};
  } else if constexpr (Kind == Activation::tanh) {
    const float value = detail::hyperbolic_tangent(z);
    return {value, 1 - value * value};
  } else {
    return {z, 1};
  }
}

template <Activation Kind>
void activate_in_place(ConstFloats biases, Floats values, Floats derivatives) {
  const Index width = biases.size();
  const float* bias = biases.data();
  float* value = values.data();
  float* derivative = derivatives.data();
  if (derivatives.empty()) {
    detail::for_each(
        "activate", values.size() / width, width, KOKKOS_LAMBDA(Index r, Index c) {
          value[r * width + c] = activated<Kind>(value[r * width + c] + bias[c]).value;
        });
  } else {
    detail::for_each(
        "activate with derivatives", values.size() / width, width, KOKKOS_LAMBDA(Index r, Index c) {
          const Activated result = activated<Kind>(value[r * width + c] + bias[c]);
          value[r * width + c] = result.value;
          derivative[r * width + c] = result.derivative;
        });
  }
}

template <Activation Kind, class Input>
struct ActivateKernel {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index i) const {
    const Activated result = activated<Kind>(input(i));
    derivative[i] = result.derivative;
    output[i] = result.value;
  }

  Input input;
  float *output, *derivative;
};

/// outputs[i] = activation(input(i)).
template <class Input>
void activate_into(Activation activation, Floats outputs, Floats derivatives, const Input& input) {
  float* output = outputs.data();
  float* derivative = derivatives.empty() ? output : derivatives.data();  // If unwanted, it is overwritten.
  const auto run = [&](const auto& kernel) { detail::for_each("activate", outputs.size(), kernel); };
  switch (activation) {
    case Activation::relu: return run(ActivateKernel<Activation::relu, Input>{input, output, derivative});
    case Activation::gelu: return run(ActivateKernel<Activation::gelu, Input>{input, output, derivative});
    case Activation::tanh: return run(ActivateKernel<Activation::tanh, Input>{input, output, derivative});
    case Activation::gelu_tanh:
      return run(ActivateKernel<Activation::gelu_tanh, Input>{input, output, derivative});
    case Activation::none: return run(ActivateKernel<Activation::none, Input>{input, output, derivative});
  }
}

}  // namespace

void fill_uniform(Floats values, float bound, std::uint64_t seed, int stream) {
  float* value = values.data();
  detail::for_each(
      "fill uniform", values.size(), KOKKOS_LAMBDA(Index i) {
        value[i] = bound * (2 * unit_interval(random_words(seed, Draw::weights, stream, 0, i).v[0]) - 1);
      });
}

void fill_normal(Floats values, float std_dev, std::uint64_t seed, int stream) {
  float* value = values.data();
  detail::for_each(
      "fill normal", values.size(), KOKKOS_LAMBDA(Index i) {  // The Box-Muller transform.
        const auto words = random_words(seed, Draw::weights, stream, 0, i);
        const float radius = std::sqrt(-2 * detail::logarithm(1 - unit_interval(words.v[0])));
        value[i] = std_dev * radius * std::cos(6.28318531F * unit_interval(words.v[1]));
      });
}

void fill(Floats values, float value) {
  float* to = values.data();
  detail::for_each(
      "fill", values.size(), KOKKOS_LAMBDA(Index i) { to[i] = value; });
}

void add_bias_and_activate(Activation activation, ConstFloats bias, Floats values, Floats derivatives) {
  switch (activation) {
    case Activation::relu: return activate_in_place<Activation::relu>(bias, values, derivatives);
    case Activation::gelu: return activate_in_place<Activation::gelu>(bias, values, derivatives);
    case Activation::tanh: return activate_in_place<Activation::tanh>(bias, values, derivatives);
    case Activation::gelu_tanh: return activate_in_place<Activation::gelu_tanh>(bias, values, derivatives);
    case Activation::none: return activate_in_place<Activation::none>(bias, values, derivatives);
  }
}

void activate(Activation activation, ConstFloats inputs, Floats outputs, Floats derivatives) {
  const float* input = inputs.data();
  activate_into(
      activation, outputs, derivatives, KOKKOS_LAMBDA(Index i) { return input[i]; });
}

void add_and_activate(Activation activation, ConstFloats a, ConstFloats b, Floats outputs,
                      Floats derivatives) {
  const float *first = a.data(), *second = b.data();
  activate_into(
      activation, outputs, derivatives, KOKKOS_LAMBDA(Index i) { return first[i] + second[i]; });
}

void dropout(float probability, DropoutKey key, int stream, Index width, Floats values, Floats derivatives) {
  float* value = values.data();
  float* derivative = derivatives.data();
  const float keep_scale = 1 / (1 - probability);
  const Index rows = values.size() / width;
  const auto words = KOKKOS_LAMBDA(Index r, Index c) {
    return random_words(key.seed, Draw::dropout, stream, static_cast<std::uint32_t>(key.step),
                        (key.first_row + r) * width + c);
  };
  const auto mask = KOKKOS_LAMBDA(Index at, std::uint32_t word) {
    const float factor = unit_interval(word) < probability ? 0 : keep_scale;
    value[at] *= factor;
    derivative[at] *= factor;
  };
  // A draw gives four words, one for each quarter of the row, so that adjacent lanes touch adjacent values.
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

void add_scaled(Floats values, float factor, ConstFloats others) {
  float* value = values.data();
  const float* other = others.data();
  detail::for_each(
      "add scaled elements", values.size(), KOKKOS_LAMBDA(Index i) { value[i] += factor * other[i]; });
}

void transpose(ConstFloats from, Index rows, Index columns, Floats to, bool accumulate) {
  // The inner loop goes along the longer axis: an image may have 3 channels and 50,000 pixels.
  const bool along_rows = rows >= columns;
  const Index lines = along_rows ? columns : rows;
  const Index length = along_rows ? rows : columns;
  const float* input = from.data();
  float* output = to.data();
  detail::for_each(
      "transpose", from.size() / length, length, KOKKOS_LAMBDA(Index line, Index i) {
        const Index start = line / lines * rows * columns;
        const Index r = along_rows ? i : line % lines;
        const Index c = along_rows ? line % lines : i;
        float& result = output[start + c * rows + r];
        result = input[start + r * columns + c] + (accumulate ? result : 0);
      });
}

void relu_backward(Floats gradients, ConstFloats activations) {
  float* gradient = gradients.data();
  const float* activation = activations.data();
  detail::for_each(
      "relu backward", gradients.size(), KOKKOS_LAMBDA(Index i) {
        const float passed = gradient[i];
        gradient[i] = activation[i] <= 0 ? 0 : passed;
      });
}

void multiply_elements(Floats values, ConstFloats factors) {
  float* value = values.data();
  const float* factor = factors.data();
  detail::for_each(
      "multiply elements", values.size(), KOKKOS_LAMBDA(Index i) { value[i] *= factor[i]; });
}

void sum_columns(ConstFloats matrix, Floats sums, bool accumulate, Index grain_rows) {
  if (sums.empty()) return;
  const Index width = sums.size();
  const float* value = matrix.data();
  float* sum = sums.data();
  detail::sum_each_column(
      "sum columns", matrix.size() / width, width, grain_rows,
      KOKKOS_LAMBDA(Index r, Index c) { return value[r * width + c]; },
      KOKKOS_LAMBDA(Index c, float total) { sum[c] = accumulate ? sum[c] + total : total; });
}

}  // namespace codistill
