#pragma once

#include <cstdint>
#include <cstring>

#include "codistill/compute/detail/launch.hpp"

// A GPU reaches its memory's speed only if each thread moves 16 bytes at a time. A compiler cannot join the
// loads of a loop by itself, since a store might alias them, so kernels name the tensors that a loop touches.

#if defined(__CUDA_ARCH__)
#define CODISTILL_UNROLL _Pragma("unroll")
#else
#define CODISTILL_UNROLL
#endif

namespace codistill::detail {

/// The neighbouring values that a thread of a GPU takes at once.
constexpr Index kPack = 8;

/// Marks a tensor that a loop writes without reading it.
template <class T>
struct Written {
  KOKKOS_FORCEINLINE_FUNCTION T& operator[](Index i) const { return values[i]; }
  KOKKOS_FORCEINLINE_FUNCTION Written operator+(Index offset) const { return {values + offset}; }

  T* values;
};

template <class T>
KOKKOS_FORCEINLINE_FUNCTION Written<T> written(T* values) {
  return {values};
}

constexpr std::size_t kWideAccess = 16;  ///< Bytes.

KOKKOS_FORCEINLINE_FUNCTION std::uintptr_t address_of(const void* values) {
  return reinterpret_cast<std::uintptr_t>(values);
}
template <class T>
KOKKOS_FORCEINLINE_FUNCTION std::uintptr_t address_of(Written<T> tensor) {
  return address_of(tensor.values);
}

/// `Depth` packs in registers, which lie `step` values apart in memory. Unless T is const, store() writes
/// them back.
template <class T, int Depth>
struct Packs {
  static constexpr std::size_t kAccesses = kPack * sizeof(T) / kWideAccess;

  KOKKOS_FORCEINLINE_FUNCTION void load() {
    CODISTILL_UNROLL
    for (int d = 0; d < Depth; ++d) {
#if defined(__CUDA_ARCH__)
      CODISTILL_UNROLL
      for (std::size_t i = 0; i < kAccesses; ++i)
        reinterpret_cast<uint4*>(values[d])[i] = reinterpret_cast<const uint4*>(memory + d * step)[i];
#else
      std::memcpy(values[d], memory + d * step, sizeof(values[d]));
#endif
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void store() const {
    if constexpr (!std::is_const_v<T>) {
      CODISTILL_UNROLL
      for (int d = 0; d < Depth; ++d) {
#if defined(__CUDA_ARCH__)
        // nvcc would merge plain stores with those of the loop for unaligned tensors, and so split them.
        CODISTILL_UNROLL
        for (std::size_t i = 0; i < kAccesses; ++i)
          __stwb(reinterpret_cast<uint4*>(memory + d * step) + i,
                 reinterpret_cast<const uint4*>(values[d])[i]);
#else
        std::memcpy(memory + d * step, values[d], sizeof(values[d]));
#endif
      }
    }
  }

  T* memory;
  Index step;
  alignas(kWideAccess) std::remove_const_t<T> values[Depth][kPack];
};

template <int Depth, class T>
KOKKOS_FORCEINLINE_FUNCTION Packs<T, Depth> packs_of(Written<T> tensor, Index step) {
  return {tensor.values, step};
}
template <int Depth, class T>
KOKKOS_FORCEINLINE_FUNCTION Packs<T, Depth> packs_of(T* tensor, Index step) {
  Packs<T, Depth> packs{tensor, step};
  packs.load();
  return packs;
}

/// body(d, i, values...) for each value i of each pack d. All loads come first, so that they wait together.
template <int Depth, class Body, class... T>
KOKKOS_FORCEINLINE_FUNCTION void zip_packs(const Body& body, Packs<T, Depth>... packs) {
  CODISTILL_UNROLL
  for (int at = 0; at < Depth * kPack; ++at)
    body(at / kPack, at % kPack, packs.values[at / kPack][at % kPack]...);
  (packs.store(), ...);
}

template <class... Tensors>
KOKKOS_FORCEINLINE_FUNCTION bool are_aligned(Tensors... tensors) {
  return (address_of(tensors) | ... | 0U) % kWideAccess == 0;
}

/// body(i, tensors[i]...) for i in [0, count), which on a GPU is at most kPack. A pointer to const is read, a
/// written() one is written, and any other is both. The calls must not depend on each other.
template <class Body, class... Tensors>
KOKKOS_FORCEINLINE_FUNCTION void zip(Index count, const Body& body, Tensors... tensors) {
  if constexpr (kDeviceIsHost) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) body(i, tensors[i]...);
  } else if (count == kPack && are_aligned(tensors...)) {
    zip_packs<1>([&](Index, Index i, auto&... values) { body(i, values...); }, packs_of<1>(tensors, 0)...);
  } else {
    // With a constant bound, the arrays that a body indexes with i stay in registers.
    CODISTILL_UNROLL
    for (Index i = 0; i < kPack; ++i) {
      if (i < count) body(i, tensors[i]...);
    }
  }
}

/// Marks a tensor with one value for each column of a matrix.
template <class T>
struct PerColumn {
  const T* values;
};

template <class T>
KOKKOS_FORCEINLINE_FUNCTION PerColumn<T> per_column(const T* values) {
  return {values};
}

/// Neighbouring elements in one row of a matrix: a pack on a GPU, and many vectors on a CPU.
struct Run {
  /// zip() over these elements of whole tensors.
  template <class Body, class... Tensors>
  KOKKOS_FORCEINLINE_FUNCTION void for_each(const Body& body, Tensors... tensors) const {
    zip(count, body, start_in(tensors)...);
  }

  template <class Tensor>
  KOKKOS_FORCEINLINE_FUNCTION Tensor start_in(Tensor tensor) const {
    return tensor + first;
  }
  template <class T>
  KOKKOS_FORCEINLINE_FUNCTION const T* start_in(PerColumn<T> tensor) const {
    return tensor.values + column;
  }

  Index first, count;  ///< Counted through the matrix.
  Index row = 0, column = 0;
};

KOKKOS_FORCEINLINE_FUNCTION Index at_most(Index limit, Index value) { return value < limit ? value : limit; }

}  // namespace codistill::detail
