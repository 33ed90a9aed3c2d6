#pragma once

#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "codistill/core/index.hpp"

#if defined(__CUDACC__)
#define CODISTILL_ANYWHERE __host__ __device__ __forceinline__
#else
#define CODISTILL_ANYWHERE __attribute__((always_inline)) inline
#endif

namespace codistill {

/// The upper half of a float32. It only stores: all arithmetic converts it to float.
struct BFloat16 {
  BFloat16() = default;
  /// Rounds to the nearest, ties to even, as PyTorch does.
  CODISTILL_ANYWHERE BFloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto all = __builtin_bit_cast(std::uint32_t, value);
    bits = static_cast<std::uint16_t>((value != value ? 0x7FC00000 : all + 0x7FFF + (all >> 16 & 1)) >> 16);
#endif
  }
  CODISTILL_ANYWHERE operator float() const { return __builtin_bit_cast(float, std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

enum class DType { float32, bfloat16, int32 };

constexpr Index size_of(DType dtype) { return dtype == DType::bfloat16 ? 2 : 4; }

template <class T>
concept HasDType = std::is_same_v<const T, const float> || std::is_same_v<const T, const BFloat16> ||
    std::is_same_v<const T, const std::int32_t>;

template <HasDType T>
constexpr DType kDTypeOf = std::is_same_v<const T, const float>      ? DType::float32
                           : std::is_same_v<const T, const BFloat16> ? DType::bfloat16
                                                                     : DType::int32;

/// A pointer that knows its dtype at run time. `Void` is void or const void.
template <class Void>
class BasicTypedPointer {
 public:
  template <class T>
  using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;

  BasicTypedPointer() = default;
  BasicTypedPointer(Void* address, DType dtype) : address_(address), dtype_(dtype) {}
  template <HasDType T>
  requires std::is_convertible_v<T*, Void*> BasicTypedPointer(T* address)
      : address_(address), dtype_(kDTypeOf<T>) {}
  template <class Other>
  requires std::is_same_v<const Other, Void> BasicTypedPointer(BasicTypedPointer<Other> other)
      : address_(other.address()), dtype_(other.dtype()) {}

  Void* address() const { return address_; }
  DType dtype() const { return dtype_; }

  template <class T>
  Element<T>* as() const {
    if (address_ != nullptr && dtype_ != kDTypeOf<T>) throw std::logic_error("a tensor has another dtype");
    return static_cast<Element<T>*>(address_);
  }

  /// visit(pointer), as a pointer to float or to BFloat16. This is how a kernel is chosen by the dtype.
  template <class Visit>
  auto visit(const Visit& visit) const {
    return dtype_ == DType::bfloat16 ? visit(as<BFloat16>()) : visit(as<float>());
  }

  BasicTypedPointer operator+(Index elements) const {
    return {static_cast<Element<char>*>(address_) + elements * size_of(dtype_), dtype_};
  }

 private:
  Void* address_ = nullptr;
  DType dtype_ = DType::float32;
};

using TypedPointer = BasicTypedPointer<void>;
using ConstTypedPointer = BasicTypedPointer<const void>;

}  // namespace codistill
