#pragma once

#include <bit>
#include <cstddef>
#include <type_traits>

#include "codistill/core/index.hpp"

namespace codistill {

enum class Reduction { sum, min, max, bit_xor };

namespace detail {

enum class Element { i8, i16, i32, i64, u8, u16, u32, u64, f32, f64 };

template <class T>
constexpr Element element_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "a group carries float, double and integers");
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Element::f32 : Element::f64;
  return static_cast<Element>((std::is_signed_v<T> ? 0 : 4) + std::countr_zero(sizeof(T)));
}

enum class Pattern { all_reduce, broadcast, reduce_scatter, all_gather, send, receive, barrier };

/// All that a transport learns of a call: never a view.
struct Operation {
  Pattern pattern;
  void* data = nullptr;
  Index count = 0;
  Element element = Element::u8;
  Index element_bytes = 1;
  Reduction reduction = Reduction::sum;
  int peer = 0;  ///< The root, the receiver or the sender.
  bool on_device = false;
};

inline bool is_message(const Operation& operation) {
  return operation.pattern == Pattern::send || operation.pattern == Pattern::receive;
}

}  // namespace detail
}  // namespace codistill
