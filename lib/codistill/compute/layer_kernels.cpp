#include "codistill/compute/layer_kernels.hpp"

#include "codistill/compute/cast.hpp"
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

template <Activation Kind, class T>
void activate_in_place(ConstFloats biases, DeviceSpan<T> values, T* derivative) {
  const Index width = biases.size();
  const float* bias = biases.data();
  T* value = values.data();
  if (derivative == nullptr) {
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

template <class T>
struct OneInput {
  KOKKOS_FORCEINLINE_FUNCTION float operator()(Index i) const { return x[i]; }
  const T* x;
};

template <class A, class B>
struct TwoInputs {
  KOKKOS_FORCEINLINE_FUNCTION float operator()(Index i) const { return a[i] + b[i]; }
  const A* a;
  const B* b;
};

/// outputs[i] = activation(input(i)).
template <Activation Kind, class T, class Input>
void activate_into(DeviceSpan<T> outputs, T* derivative, Input input) {
  T* output = outputs.data();
  if (derivative == nullptr) {
    detail::for_each(
        "activate", outputs.size(), KOKKOS_LAMBDA(Index i) { output[i] = activated<Kind>(input(i)).value; });
  } else {
    detail::for_each(
        "activate with derivatives", outputs.size(), KOKKOS_LAMBDA(Index i) {
          const Activated result = activated<Kind>(input(i));
          derivative[i] = result.derivative;
          output[i] = result.value;
        });
  }
}

/// run(the activation as a constant).
template <class Run>
void visit_activation(Activation activation, const Run& run) {
  switch (activation) {
    case Activation::relu: return run(std::integral_constant<Activation, Activation::relu>());
    case Activation::gelu: return run(std::integral_constant<Activation, Activation::gelu>());
    case Activation::tanh: return run(std::integral_constant<Activation, Activation::tanh>());
    case Activation::gelu_tanh: return run(std::integral_constant<Activation, Activation::gelu_tanh>());
    case Activation::none: return run(std::integral_constant<Activation, Activation::none>());
  }
}

template <class T, class Input>
void activate_into(Activation activation, DeviceSpan<T> outputs, TypedSpan derivatives, Input input) {
  visit_activation(activation,
                   [&](auto kind) { activate_into<kind()>(outputs, derivatives.data_or_null<T>(), input); });
}

template <class T>
void fill_uniform_values(DeviceSpan<T> values, float bound, std::uint64_t seed, int stream) {
  T* value = values.data();
  detail::for_each(
      "fill uniform", values.size(), KOKKOS_LAMBDA(Index i) {
        value[i] = bound * (2 * unit_interval(random_words(seed, Draw::weights, stream, 0, i).v[0]) - 1);
      });
}

template <class T>
void fill_normal_values(DeviceSpan<T> values, float std_dev, std::uint64_t seed, int stream) {
  T* value = values.data();
  detail::for_each(
      "fill normal", values.size(), KOKKOS_LAMBDA(Index i) {  // The Box-Muller transform.
        const auto words = random_words(seed, Draw::weights, stream, 0, i);
        const float radius = std::sqrt(-2 * detail::logarithm(1 - unit_interval(words.v[0])));
        value[i] = std_dev * radius * std::cos(6.28318531F * unit_interval(words.v[1]));
      });
}

template <class T>
void fill_values(DeviceSpan<T> values, float value) {
  T* to = values.data();
  detail::for_each(
      "fill", values.size(), KOKKOS_LAMBDA(Index i) { to[i] = value; });
}

template <class T>
void drop_values(float probability, DropoutKey key, int stream, Index width, DeviceSpan<T> values,
                 T* derivative) {
  T* value = values.data();
  const float keep_scale = 1 / (1 - probability);
  const Index rows = values.size() / width;
  const auto words = KOKKOS_LAMBDA(Index r, Index c) {
    return random_words(key.seed, Draw::dropout, stream, static_cast<std::uint32_t>(key.step),
                        (key.first_row + r) * width + c);
  };
  const auto mask = KOKKOS_LAMBDA(Index at, std::uint32_t word) {
    const float factor = unit_interval(word) < probability ? 0 : keep_scale;
    value[at] = value[at] * factor;
    derivative[at] = derivative[at] * factor;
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

template <class From, class To>
void transpose_values(DeviceSpan<const From> from, Index rows, Index columns, To* output, bool accumulate) {
  // The inner loop goes along the longer axis: an image may have 3 channels and 50,000 pixels.
  const bool along_rows = rows >= columns;
  const Index lines = along_rows ? columns : rows;
  const Index length = along_rows ? rows : columns;
  const From* input = from.data();
  detail::for_each(
      "transpose", from.size() / length, length, KOKKOS_LAMBDA(Index line, Index i) {
        const Index start = line / lines * rows * columns;
        const Index r = along_rows ? i : line % lines;
        const Index c = along_rows ? line % lines : i;
        To& result = output[start + c * rows + r];
        result = input[start + r * columns + c] + (accumulate ? static_cast<float>(result) : 0);
      });
}

template <class T>
void mask_gradients(DeviceSpan<T> gradients, const T* activation) {
  T* gradient = gradients.data();
  detail::for_each(
      "relu backward", gradients.size(), KOKKOS_LAMBDA(Index i) {
        const float passed = gradient[i];
        gradient[i] = detail::exactly<T>(activation[i] <= 0 ? 0 : passed);
      });
}

template <class T>
void multiply_values(DeviceSpan<T> values, const T* factor) {
  T* value = values.data();
  detail::for_each(
      "multiply elements", values.size(), KOKKOS_LAMBDA(Index i) { value[i] = value[i] * factor[i]; });
}

template <class T>
void sum_columns_of(DeviceSpan<const T> matrix, Floats sums, bool accumulate) {
  const Index width = sums.size();
  const T* value = matrix.data();
  float* sum = sums.data();
  detail::sum_each_column(
      "sum columns", matrix.size() / width, width,
      KOKKOS_LAMBDA(Index r, Index c) { return static_cast<float>(value[r * width + c]); },
      KOKKOS_LAMBDA(Index c, float total) { sum[c] = accumulate ? sum[c] + total : total; });
}

}  // namespace

void fill_uniform(TypedSpan values, float bound, std::uint64_t seed, int stream) {
  values.visit([&](auto typed) { fill_uniform_values(typed, bound, seed, stream); });
}

void fill_normal(TypedSpan values, float std_dev, std::uint64_t seed, int stream) {
  values.visit([&](auto typed) { fill_normal_values(typed, std_dev, seed, stream); });
}

void fill(TypedSpan values, float value) {
  values.visit([&](auto typed) { fill_values(typed, value); });
}

void add_bias_and_activate(Activation activation, ConstFloats bias, TypedSpan values, TypedSpan derivatives) {
  values.visit([&]<class T>(DeviceSpan<T> typed) {
    T* derivative = derivatives.data_or_null<T>();
    visit_activation(activation, [&](auto kind) { activate_in_place<kind()>(bias, typed, derivative); });
  });
}

void activate(Activation activation, ConstTypedSpan inputs, TypedSpan outputs, TypedSpan derivatives) {
  outputs.visit([&]<class T>(DeviceSpan<T> typed) {
    activate_into(activation, typed, derivatives, OneInput<T>{inputs.data().as<T>()});
  });
}

void add_and_activate(Activation activation, ConstTypedSpan a, ConstTypedSpan b, TypedSpan outputs,
                      TypedSpan derivatives) {
  if (a.dtype() != outputs.dtype()) std::swap(a, b);
  if (b.dtype() != outputs.dtype()) {
    return activate_into(activation, outputs.floats(), derivatives,
                         TwoInputs<float, BFloat16>{a.data().as<float>(), b.data().as<BFloat16>()});
  }
  outputs.visit([&]<class T>(DeviceSpan<T> typed) {
    activate_into(activation, typed, derivatives, TwoInputs<T, T>{a.data().as<T>(), b.data().as<T>()});
  });
}

void dropout(float probability, DropoutKey key, int stream, Index width, TypedSpan values,
             TypedSpan derivatives) {
  values.visit([&]<class T>(DeviceSpan<T> typed) {
    drop_values(probability, key, stream, width, typed, derivatives.data().as<T>());
  });
}

void add_elements(TypedSpan values, ConstTypedSpan others) {
  cast(others.first(values.size()), values, true);
}

void multiply_elements(TypedSpan values, ConstTypedSpan factors) {
  values.visit([&]<class T>(DeviceSpan<T> typed) { multiply_values(typed, factors.data().as<T>()); });
}

void transpose(ConstTypedSpan from, Index rows, Index columns, TypedSpan to, bool accumulate) {
  from.visit([&](auto input) {
    to.data().visit([&](auto* output) { transpose_values(input, rows, columns, output, accumulate); });
  });
}

void relu_backward(TypedSpan gradients, ConstTypedSpan activations) {
  gradients.visit([&]<class T>(DeviceSpan<T> typed) { mask_gradients(typed, activations.data().as<T>()); });
}

void sum_columns(ConstTypedSpan matrix, Floats sums, bool accumulate) {
  if (!sums.empty()) matrix.visit([&](auto typed) { sum_columns_of(typed, sums, accumulate); });
}

}  // namespace codistill
