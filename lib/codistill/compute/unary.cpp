#include "codistill/compute/unary.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/softmax.hpp"

namespace codistill {
namespace {

struct WithDerivative {
  float value, derivative;
};

KOKKOS_FORCEINLINE_FUNCTION float soft_plus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }
KOKKOS_FORCEINLINE_FUNCTION float sign_of(float x) { return x > 0 ? 1.0F : x < 0 ? -1.0F : 0.0F; }

/// A NaN stays one.
KOKKOS_FORCEINLINE_FUNCTION float clamped(float x, float least, float most) {
  const float raised = x < least ? least : x;
  return raised > most ? most : raised;
}

/// At a kink, the derivative is the one that PyTorch takes.
KOKKOS_FORCEINLINE_FUNCTION WithDerivative evaluate(Unary::Kind kind, float alpha, float beta, float x) {
  switch (kind) {
    case Unary::abs: return {std::fabs(x), sign_of(x)};
    case Unary::acos: return {std::acos(x), -1 / std::sqrt(1 - x * x)};
    case Unary::asin: return {std::asin(x), 1 / std::sqrt(1 - x * x)};
    case Unary::atan: return {std::atan(x), 1 / (1 + x * x)};
    case Unary::ceil: return {std::ceil(x), 0};
    case Unary::celu:
      return x > 0 ? WithDerivative{x, 1}
                   : WithDerivative{alpha * std::expm1(x / alpha), std::exp(x / alpha)};
    case Unary::clip: {
      const bool is_relu6 = alpha == 0 && beta == 6;  // Unlike clamp, it has no gradient at its bounds.
      return {clamped(x, alpha, beta),
              (is_relu6 ? x > alpha && x < beta : x >= alpha && x <= beta) ? 1.0F : 0.0F};
    }
    case Unary::cos: return {std::cos(x), -std::sin(x)};
    case Unary::cosh: return {std::cosh(x), std::sinh(x)};
    case Unary::detach: return {x, 0};
    case Unary::elu:
      return x > 0 ? WithDerivative{x, 1} : WithDerivative{alpha * std::expm1(x), alpha * std::exp(x)};
    case Unary::erf: return {std::erf(x), 1.12837917F * detail::exponential(-x * x)};
    case Unary::exp: return {std::exp(x), std::exp(x)};
    case Unary::floor: return {std::floor(x), 0};
    case Unary::hard_sigmoid: {
      const float line = alpha * x + beta;
      return {clamped(line, 0, 1), line > 0 && line < 1 ? alpha : 0};
    }
    case Unary::hard_swish: return {x * clamped(x / 6 + 0.5F, 0, 1), x <= -3 ? 0 : x < 3 ? x / 3 + 0.5F : 1};
    case Unary::leaky_relu: return {x > 0 ? x : alpha * x, x > 0 ? 1 : alpha};
    case Unary::log: return {std::log(x), 1 / x};
    case Unary::mish: {
      const float gate = detail::hyperbolic_tangent(soft_plus(x));
      return {x * gate, gate + x * (1 - gate * gate) * detail::sigmoid(x)};
    }
    case Unary::neg: return {-x, -1};
    case Unary::reciprocal: return {1 / x, -1 / x / x};
    case Unary::selu:
      return x > 0 ? WithDerivative{beta * x, beta}
                   : WithDerivative{beta * alpha * std::expm1(x), beta * alpha * std::exp(x)};
    case Unary::sigmoid: return {detail::sigmoid(x), detail::sigmoid(x) * (1 - detail::sigmoid(x))};
    case Unary::sign: return {sign_of(x), 0};
    case Unary::sin: return {std::sin(x), std::cos(x)};
    case Unary::sinh: return {std::sinh(x), std::cosh(x)};
    case Unary::softplus: return {soft_plus(x), detail::sigmoid(x)};
    case Unary::softsign: return {x / (1 + std::fabs(x)), 1 / (1 + std::fabs(x)) / (1 + std::fabs(x))};
    case Unary::sqrt: return {std::sqrt(x), 0.5F / std::sqrt(x)};
    case Unary::swish: {
      const float gate = detail::sigmoid(alpha * x);
      return {x * gate, gate + alpha * x * gate * (1 - gate)};
    }
    case Unary::tan: return {std::tan(x), 1 + std::tan(x) * std::tan(x)};
    case Unary::thresholded_relu: return {x > alpha ? x : 0, x > alpha ? 1.0F : 0.0F};
  }
  return {};
}

/// The usual activations get a kernel each, which is vectorised. The others share that of kAnyKind.
constexpr int kAnyKind = -1;

template <int Kind, class T>
struct UnaryKernel {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index i) const {
    const WithDerivative result = evaluate(Kind == kAnyKind ? function.kind : static_cast<Unary::Kind>(Kind),
                                           function.alpha, function.beta, x[i]);
    derivative[i] = result.derivative;
    y[i] = result.value;
  }

  Unary function;
  const T* x;
  T *y, *derivative;
};

template <int Kind>
void launch_unary(Unary function, ConstTypedSpan x, TypedSpan y, TypedSpan derivatives) {
  // An unwanted derivative is overwritten by the value.
  const TypedSpan second = derivatives.empty() ? y : derivatives;
  y.data().visit([&]<class T>(T* typed) {
    detail::for_each("unary operator", y.size(),
                     UnaryKernel<Kind, T>{function, x.data().as<T>(), typed, second.data().as<T>()});
  });
}

}  // namespace

void apply_unary(Unary function, ConstTypedSpan x, TypedSpan y, TypedSpan derivatives) {
  switch (function.kind) {
    case Unary::clip: return launch_unary<Unary::clip>(function, x, y, derivatives);
    case Unary::erf: return launch_unary<Unary::erf>(function, x, y, derivatives);
    case Unary::hard_sigmoid: return launch_unary<Unary::hard_sigmoid>(function, x, y, derivatives);
    case Unary::hard_swish: return launch_unary<Unary::hard_swish>(function, x, y, derivatives);
    case Unary::leaky_relu: return launch_unary<Unary::leaky_relu>(function, x, y, derivatives);
    case Unary::sigmoid: return launch_unary<Unary::sigmoid>(function, x, y, derivatives);
    case Unary::swish: return launch_unary<Unary::swish>(function, x, y, derivatives);
    default: return launch_unary<kAnyKind>(function, x, y, derivatives);
  }
}

void softmax_forward(ConstFloats x, Index width, Floats y) {
  const float* from = x.data();
  float* to = y.data();
  detail::for_each_row(
      "softmax", y.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const detail::Softmax p(row, from + row.index() * width, 1);
        row.for_each([&](Index c) { to[row.index() * width + c] = p.probability(c); });
      });
}

void softmax_backward(ConstFloats y, Index width, bool is_log, Floats gradient) {
  const float* outputs = y.data();
  float* gradients = gradient.data();
  detail::for_each_row(
      "softmax backward", gradient.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const float* out = outputs + row.index() * width;
        float* grad = gradients + row.index() * width;
        const auto total =
            static_cast<float>(row.sum([&](Index c) { return grad[c] * (is_log ? 1 : out[c]); }));
        row.for_each([&](Index c) {
          grad[c] = is_log ? grad[c] - detail::exponential(out[c]) * total : out[c] * (grad[c] - total);
        });
      });
}

}  // namespace codistill
