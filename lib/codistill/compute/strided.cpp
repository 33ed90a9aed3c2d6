#include "codistill/compute/strided.hpp"

#include <cmath>

#include "codistill/compute/detail/sites.hpp"

namespace codistill {
namespace {

using detail::Site;
using Axis = StridedLoops::Axis;

/// The loops as lines: a site's channels run along `inner`, and its position counts through the others.
struct Lines {
  /// The innermost loop is the lanes, unless it is very short, as the channels of an image are.
  Lines(StridedLoops loops, bool may_reorder) : outer(loops) {
    if (outer.count == 0) return;
    Axis* last = outer.axes + --outer.count;
    if (may_reorder && detail::kDeviceIsHost && outer.count > 0 && last->extent < 8 &&
        last[-1].extent > last->extent)
      std::swap(last[-1], last[0]);
    inner = *last;
  }

  /// Where the site begins in each tensor.
  KOKKOS_FORCEINLINE_FUNCTION Axis start_of(const Site& site) const {
    Axis start = offsets_at(outer, site.position);
    start.first += site.first_channel * inner.first;
    start.second += site.first_channel * inner.second;
    return start;
  }

  KOKKOS_FORCEINLINE_FUNCTION static Axis offsets_at(const StridedLoops& loops, Index index) {
    Axis offsets;
    for (int i = loops.count - 1; i >= 0; --i) {
      const Index rest = i > 0 ? index / loops.axes[i].extent : 0;
      offsets.first += (index - rest * loops.axes[i].extent) * loops.axes[i].first;
      offsets.second += (index - rest * loops.axes[i].extent) * loops.axes[i].second;
      index = rest;
    }
    return offsets;
  }

  template <class Body>
  void for_each(const char* label, const Body& body) const {
    detail::for_each_site(label, {0, inner.extent > 0 ? outer.size() : 0}, {}, inner.extent, body);
  }

  StridedLoops outer;
  Axis inner;
};

/// body(i, the value of lane i). The usual strides get loops of their own, which need no gather. Like
/// Site::for_each, it takes a pointer or a written() one.
template <class Tensor, class Body>
KOKKOS_FORCEINLINE_FUNCTION void for_each_lane(const Site& site, Tensor values, Index stride,
                                               const Body& body) {
  if (stride == 1) {
    site.for_each(body, values);
  } else if (stride == 0) {
    site.for_each([&](Index i) { body(i, values[0]); });
  } else {
    site.for_each([&](Index i) { body(i, values[i * stride]); });
  }
}

/// A site's values of both operands.
struct BinaryOperands {
  template <class T>
  KOKKOS_FORCEINLINE_FUNCTION BinaryOperands(const Lines& lines, const Site& site, const T* first,
                                             const T* second) {
    const Axis start = lines.start_of(site);
    for_each_lane(site, first + start.first, lines.inner.first, [&](Index i, float value) { a[i] = value; });
    for_each_lane(site, second + start.second, lines.inner.second,
                  [&](Index i, float value) { b[i] = value; });
  }

  float a[Site::kChannels], b[Site::kChannels];
};

KOKKOS_FORCEINLINE_FUNCTION float one_if(bool condition) { return condition ? 1.0F : 0.0F; }

KOKKOS_FORCEINLINE_FUNCTION float raised(float base, float exponent) {
  return exponent == 2 ? base * base : exponent == 1 ? base : std::pow(base, exponent);
}

/// Of min and max: a tie shares the gradient, as in PyTorch.
KOKKOS_FORCEINLINE_FUNCTION float share_if_below(float own, float other) {
  return own == other ? 0.5F : one_if(own < other);
}

template <class T>
void copy_values(const StridedLoops& loops, const T* from, T* to, bool accumulate, float scale) {
  StridedLoops kept, summed;
  for (int i = 0; i < loops.count; ++i) (loops.axes[i].second == 0 ? summed : kept).add(loops.axes[i]);
  const Lines lines(kept, true), terms(summed, false);
  lines.for_each(
      "copy with strides", KOKKOS_LAMBDA(const Site& site) {
        const Axis start = lines.start_of(site);
        float values[Site::kChannels];
        if (terms.inner.extent == 1) {
          for_each_lane(site, from + start.first, lines.inner.first,
                        [&](Index i, float value) { values[i] = value; });
        } else {
          double sums[Site::kChannels] = {};  // A sum may cover a whole volume.
          for (Index line = 0; line < terms.outer.size(); ++line) {
            const T* term = from + start.first + Lines::offsets_at(terms.outer, line).first;
            for (Index k = 0; k < terms.inner.extent; ++k, term += terms.inner.first)
              for_each_lane(site, term, lines.inner.first, [&](Index i, float value) { sums[i] += value; });
          }
          site.for_each([&](Index i) { values[i] = static_cast<float>(sums[i]); });
        }
        T* out = to + start.second;
        if (accumulate) {
          for_each_lane(site, out, lines.inner.second,
                        [&](Index i, T& sum) { sum = sum + scale * values[i]; });
        } else {
          for_each_lane(site, detail::written(out), lines.inner.second,
                        [&](Index i, T& result) { result = scale * values[i]; });
        }
      });
}

template <class T>
void combine_values(Binary kind, const StridedLoops& loops, const T* a, const T* b, T* result) {
  const Lines lines(loops, false);
  lines.for_each(
      "binary operator", KOKKOS_LAMBDA(const Site& site) {
        const BinaryOperands in(lines, site, a, b);
        T* out = result + site.position * lines.inner.extent + site.first_channel;
        const auto each = [&](const auto& f) {
          site.store(out, false, [&](Index i) { return f(in.a[i], in.b[i]); });
        };
        switch (kind) {
          case Binary::add: return each([](float p, float q) { return p + q; });
          case Binary::subtract: return each([](float p, float q) { return p - q; });
          case Binary::multiply: return each([](float p, float q) { return p * q; });
          case Binary::divide: return each([](float p, float q) { return p / q; });
          case Binary::power: return each([](float p, float q) { return raised(p, q); });
          case Binary::minimum: return each([](float p, float q) { return p < q || p != p ? p : q; });
          case Binary::maximum: return each([](float p, float q) { return p > q || p != p ? p : q; });
          case Binary::prelu: return each([](float p, float q) { return p > 0 ? p : p * q; });
          case Binary::equal: return each([](float p, float q) { return one_if(p == q); });
          case Binary::less: return each([](float p, float q) { return one_if(p < q); });
          case Binary::mask: return each([](float p, float q) { return q != 0 ? p : 0; });
        }
      });
}

template <class T>
void differentiate_binary(Binary kind, int operand, const StridedLoops& loops, const T* a, const T* b,
                          const T* from, T* to) {
  const Lines lines(loops, false);
  lines.for_each(
      "gradient of a binary operator", KOKKOS_LAMBDA(const Site& site) {
        const BinaryOperands in(lines, site, a, b);
        const Index at = site.position * lines.inner.extent + site.first_channel;
        const auto each = [&](const auto& f) {
          site.store(
              to + at, false, [&](Index i, float grad) { return grad * f(in.a[i], in.b[i]); }, from + at);
        };
        const auto by = [&](const auto& by_a, const auto& by_b) { operand == 0 ? each(by_a) : each(by_b); };
        const auto zero = [](float, float) { return 0.0F; };
        const auto one = [](float, float) { return 1.0F; };
        const auto a_is_lower = [](float p, float q) { return share_if_below(p, q); };
        const auto b_is_lower = [](float p, float q) { return share_if_below(q, p); };
        switch (kind) {
          case Binary::add: return each(one);
          case Binary::subtract: return by(one, [](float, float) { return -1.0F; });
          case Binary::multiply:
            return by([](float, float q) { return q; }, [](float p, float) { return p; });
          case Binary::divide:
            return by([](float, float q) { return 1 / q; }, [](float p, float q) { return -p / q / q; });
          case Binary::power:
            return by([](float p, float q) { return q == 0 ? 0 : q * raised(p, q - 1); },
                      [](float p, float q) { return p == 0 ? 0 : raised(p, q) * std::log(p); });
          case Binary::minimum: return by(a_is_lower, b_is_lower);
          case Binary::maximum: return by(b_is_lower, a_is_lower);
          case Binary::prelu:
            return by([](float p, float q) { return p > 0 ? 1 : q; },
                      [](float p, float) { return p > 0 ? 0 : p; });
          case Binary::equal:
          case Binary::less: return each(zero);
          case Binary::mask: return by([](float, float q) { return one_if(q != 0); }, zero);
        }
      });
}

}  // namespace

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  for (Index axis = std::ssize(shape) - 1, stride = 1; axis >= 0; stride *= shape[axis--])
    strides[axis] = shape[axis] == 1 ? 0 : stride;
  return strides;
}

StridedLoops loops_over(const Shape& extents, const Shape& first_strides, const Shape& second_strides) {
  StridedLoops loops;
  for (std::size_t i = 0; i < extents.size(); ++i)
    loops.add({extents[i], first_strides[i], second_strides[i]});
  return loops;
}

void copy_strided(const StridedLoops& loops, ConstTypedPointer from, TypedPointer to, bool accumulate,
                  float scale) {
  to.visit([&]<class T>(T* typed) { copy_values(loops, from.as<T>(), typed, accumulate, scale); });
}

void apply_binary(Binary kind, const StridedLoops& loops, ConstTypedPointer a, ConstTypedPointer b,
                  TypedSpan y) {
  y.data().visit([&]<class T>(T* typed) { combine_values(kind, loops, a.as<T>(), b.as<T>(), typed); });
}

void binary_gradient(Binary kind, int operand, const StridedLoops& loops, ConstTypedPointer a,
                     ConstTypedPointer b, ConstTypedSpan grad_y, TypedSpan result) {
  result.data().visit([&]<class T>(T* typed) {
    differentiate_binary(kind, operand, loops, a.as<T>(), b.as<T>(), grad_y.data().as<T>(), typed);
  });
}

void apply_along_axis(ConstFloats matrix, Index rows, Index columns, Index inner, ConstFloats x, Floats y,
                      bool accumulate) {
  const float *starts = matrix.data(), *entries = starts + rows + 1, *from = x.data();
  float* to = y.data();
  detail::for_each_site(
      "apply a sparse matrix along an axis", {0, y.size() / inner}, {.width = rows}, inner,
      KOKKOS_LAMBDA(const Site& site) {
        float sums[Site::kChannels] = {};
        const auto end = static_cast<Index>(starts[site.w + 1]);
        for (auto entry = static_cast<Index>(starts[site.w]); entry < end; ++entry) {
          const Index column = site.sample * columns + static_cast<Index>(entries[2 * entry]);
          const float weight = entries[2 * entry + 1];
          site.for_each([&](Index i) { sums[i] += weight * from[column * inner + site.first_channel + i]; });
        }
        site.store(to + site.position * inner + site.first_channel, accumulate,
                   [&](Index i) { return sums[i]; });
      });
}

}  // namespace codistill
