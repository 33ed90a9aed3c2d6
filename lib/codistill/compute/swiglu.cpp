#include "codistill/compute/swiglu.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"

namespace codistill {
namespace {

KOKKOS_FORCEINLINE_FUNCTION float silu_gate(float x) {
  return detail::reciprocal(1 + detail::exponential(x < -80.0F ? 80.0F : -x));
}

template <class T>
void gate_values(const T* gates, const T* ups, DeviceSpan<T> y) {
  T* results = y.data();
  detail::for_each_run(
      "swiglu", y.size(), KOKKOS_LAMBDA(const detail::Run& run) {
        run.for_each([](Index, T& result, float gate, float up) { result = gate * silu_gate(gate) * up; },
                     detail::written(results), gates, ups);
      });
}

template <class T>
void differentiate_gates(const T* gates, const T* ups, DeviceSpan<const T> grad_y, T* grad_gates,
                         T* grad_ups) {
  const T* grads = grad_y.data();
  detail::for_each_run(
      "swiglu backward", grad_y.size(), KOKKOS_LAMBDA(const detail::Run& run) {
        run.for_each(
            [](Index, T& of_gate, T& of_up, float grad, float gate, float up) {
              const float share = silu_gate(gate);
              of_gate = grad * up * share * (1 + gate * (1 - share));
              of_up = grad * gate * share;
            },
            detail::written(grad_gates), detail::written(grad_ups), grads, gates, ups);
      });
}

}  // namespace

void swiglu_forward(ConstTypedSpan gate, ConstTypedSpan up, TypedSpan y) {
  y.visit(
      [&]<class T>(DeviceSpan<T> results) { gate_values(gate.data().as<T>(), up.data().as<T>(), results); });
}

void swiglu_backward(ConstTypedSpan gate, ConstTypedSpan up, ConstTypedSpan grad_y, TypedSpan grad_gate,
                     TypedSpan grad_up) {
  grad_y.visit([&]<class T>(DeviceSpan<const T> grads) {
    differentiate_gates(gate.data().as<T>(), up.data().as<T>(), grads, grad_gate.data().as<T>(),
                        grad_up.data().as<T>());
  });
}

}  // namespace codistill
