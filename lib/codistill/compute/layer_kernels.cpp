#include "codistill/compute/layer_kernels.hpp"

#include "codistill/compute/cast.hpp"
#include "codistill/compute/detail/column_sums.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/core/random.hpp"

namespace codistill {
namespace {

using detail::Run;
using detail::written;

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
    const float share = detail::reciprocal(1 + detail::exponential(exponent > 80 ? 80 : exponent));
    return {z * share, share + z * share * (1 - share) * (kLinear + 3 * kCubic * z * z)};
  } else if constexpr (Kind == Activation::tanh) {
    const float value = detail::hyperbolic_tangent(z);
    return {value, 1 - value * value};
  } else {
    return {z, 1};
  }
}

/// outputs = activation(the sum of the inputs). `derivatives` may be null.
template <Activation Kind, class T, class... Inputs>
KOKKOS_FORCEINLINE_FUNCTION void activate_run(const Run& run, T* outputs, T* derivatives, Inputs... inputs) {
  if (derivatives == nullptr) {
    run.for_each(
        [](Index, T& y, const auto&... x) { y = activated<Kind>((static_cast<float>(x) + ...)).value; },
        written(outputs), inputs...);
  } else {
    run.for_each(
        [](Index, T& y, T& derivative, const auto&... x) {
          const Activated result = activated<Kind>((static_cast<float>(x) + ...));
          derivative = result.derivative;
          y = result.value;
        },
        written(outputs), written(derivatives), inputs...);
  }
}

template <Activation Kind, class T>
void activate_in_place(ConstFloats biases, DeviceSpan<T> values, T* derivatives) {
  const float* bias = biases.data();
  T* y = values.data();
  const T* x = y;
  detail::for_each_run(
      "add bias and activate", values.size() / biases.size(), biases.size(), KOKKOS_LAMBDA(const Run& run) {
        activate_run<Kind>(run, y, derivatives, x, detail::per_column(bias));
      });
}

template <Activation Kind, class T>
void activate_into(DeviceSpan<T> outputs, T* derivatives, const T* x) {
  T* y = outputs.data();
  detail::for_each_run(
      "activate", outputs.size(),
      KOKKOS_LAMBDA(const Run& run) { activate_run<Kind>(run, y, derivatives, x); });
}

template <Activation Kind, class T, class Other>
void activate_into(DeviceSpan<T> outputs, T* derivatives, const T* a, const Other* b) {
  T* y = outputs.data();
  detail::for_each_run(
      "add and activate", outputs.size(),
      KOKKOS_LAMBDA(const Run& run) { activate_run<Kind>(run, y, derivatives, a, b); });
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

template <class T, class... Inputs>
void activate_sum(Activation activation, DeviceSpan<T> outputs, TypedSpan derivatives,
                  const Inputs*... inputs) {
  visit_activation(activation, [&](auto kind) {
    activate_into<kind()>(outputs, derivatives.data_or_null<T>(), inputs...);
  });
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

/// The gradient before an activation. What that has saved is its derivative, or a ReLU's output.
template <bool IsRelu, class T>
KOKKOS_FORCEINLINE_FUNCTION T gradient_before(float gradient, float saved) {
  return IsRelu ? detail::exactly<T>(saved <= 0 ? 0 : gradient) : T(gradient * saved);
}

template <bool IsRelu, class T>
void pass_gradients(DeviceSpan<T> gradients, const T* saved) {
  T* gradient = gradients.data();
  detail::for_each_run(
      IsRelu ? "relu backward" : "multiply elements", gradients.size(), KOKKOS_LAMBDA(const Run& run) {
        run.for_each([](Index, T& value, float other) { value = gradient_before<IsRelu, T>(value, other); },
                     gradient, saved);
      });
}

struct StoreSum {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index /*block*/, Index c, double total, double /*same*/) const {
    detail::store_sum(sums, c, total, accumulate);
  }

  float* sums;
  bool accumulate;
};

template <class T>
void sum_columns_of(DeviceSpan<const T> matrix, Floats sums, bool accumulate) {
  const T* values = matrix.data();
  detail::sum_each_column<float, 1>(
      "sum columns", {.rows = matrix.size() / sums.size(), .width = sums.size()},
      KOKKOS_LAMBDA(const detail::Strip& strip, float* sum, float* /*same*/) {
        strip.for_each([&](Index, Index i, float value) { sum[i] += value; }, values);
      },
      StoreSum{sums.data(), accumulate});
}

template <bool IsRelu, class T>
void pass_and_sum_gradients(DeviceSpan<T> gradients, const T* saved, Floats sums, bool accumulate) {
  T* gradient = gradients.data();
  detail::sum_each_column<float, 1>(
      "activation backward and column sums", {.rows = gradients.size() / sums.size(), .width = sums.size()},
      KOKKOS_LAMBDA(const detail::Strip& strip, float* sum, float* /*same*/) {
        strip.for_each(
            [&](Index, Index i, T& value, float other) {
              value = gradient_before<IsRelu, T>(value, other);
              sum[i] += value;
            },
            gradient, saved);
      },
      StoreSum{sums.data(), accumulate});
}

template <bool IsRelu>
void activation_backward(TypedSpan gradients, ConstTypedSpan saved, Floats sums, bool accumulate) {
  gradients.visit([&]<class T>(DeviceSpan<T> typed) {
    // A CPU sums narrow strips of columns, which would leave its other threads idle.
    if constexpr (!detail::kDeviceIsHost) {
      if (!sums.empty()) return pass_and_sum_gradients<IsRelu>(typed, saved.data().as<T>(), sums, accumulate);
    }
    pass_gradients<IsRelu>(typed, saved.data().as<T>());
    sum_columns(gradients, sums, accumulate);
  });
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
    activate_sum(activation, typed, derivatives, inputs.data().as<T>());
  });
}

void add_and_activate(Activation activation, ConstTypedSpan a, ConstTypedSpan b, TypedSpan outputs,
                      TypedSpan derivatives) {
  if (a.dtype() != outputs.dtype()) std::swap(a, b);
  if (b.dtype() != outputs.dtype()) {
    return activate_sum(activation, outputs.floats(), derivatives, a.data().as<float>(),
                        b.data().as<BFloat16>());
  }
  outputs.visit([&]<class T>(DeviceSpan<T> typed) {
    activate_sum(activation, typed, derivatives, a.data().as<T>(), b.data().as<T>());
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

void multiply_elements(TypedSpan values, ConstTypedSpan factors, SumTarget column_sums) {
  activation_backward<false>(values, factors, column_sums.values, column_sums.accumulate);
}

void transpose(ConstTypedSpan from, Index rows, Index columns, TypedSpan to, bool accumulate) {
  from.visit([&](auto input) {
    to.data().visit([&](auto* output) { transpose_values(input, rows, columns, output, accumulate); });
  });
}

void relu_backward(TypedSpan gradients, ConstTypedSpan activations, SumTarget column_sums) {
  activation_backward<true>(gradients, activations, column_sums.values, column_sums.accumulate);
}

void sum_columns(ConstTypedSpan matrix, Floats sums, bool accumulate) {
  if (!sums.empty()) matrix.visit([&](auto typed) { sum_columns_of(typed, sums, accumulate); });
}

}  // namespace codistill
