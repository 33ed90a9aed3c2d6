#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "codistill/core/index.hpp"

// Memory of Kokkos's default space, without Kokkos's headers: only the files that hold kernels pay for those.
namespace codistill {

/// A span of device memory. It has no operator[], because the host must not touch what it points to.
template <class T>
class DeviceSpan {
 public:
  DeviceSpan() = default;
  DeviceSpan(T* data, Index size) : data_(data), size_(size) {}
  template <class U>
  requires std::same_as<const U, T> DeviceSpan(DeviceSpan<U> other)
      : data_(other.data()), size_(other.size()) {}

  T* data() const { return data_; }
  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }
  DeviceSpan subspan(Range range) const { return {data_ + range.first, range.count}; }
  DeviceSpan first(Index count) const { return {data_, count}; }

 private:
  T* data_ = nullptr;
  Index size_ = 0;
};

using Floats = DeviceSpan<float>;
using ConstFloats = DeviceSpan<const float>;

/// NCCL copies byte by byte, and cuBLAS takes slower kernels, unless buffers begin at multiples of 16 bytes.
constexpr Index kAlignedFloats = 16 / sizeof(float);
constexpr Index aligned_size(Index floats) { return divide_up(floats, kAlignedFloats) * kAlignedFloats; }

enum class Memory { host, device };

namespace detail {
bool device_is_host();
/// Takes the name of one of Kokkos's memory spaces.
bool is_device_space(std::string_view name);
/// Host memory is pinned.
std::shared_ptr<void> allocate_bytes(const char* label, std::size_t bytes, Memory memory);
/// Under a MemoryBudget it only reserves, unless the memory `is_needed_now`.
std::shared_ptr<void> allocate_zeroed(const char* label, Index count, std::size_t element_bytes,
                                      Memory memory, bool is_needed_now = false);
void copy_bytes(void* to, Memory to_memory, const void* from, Memory from_memory, std::size_t bytes);
void zero_bytes(void* start, std::size_t bytes, Memory memory = Memory::device);
}  // namespace detail

template <class T>
void zero(DeviceSpan<T> values) {
  detail::zero_bytes(values.data(), values.size() * sizeof(T));
}

template <class T>
void copy(DeviceSpan<const std::type_identity_t<T>> from, DeviceSpan<T> to) {
  detail::copy_bytes(to.data(), Memory::device, from.data(), Memory::device, from.size() * sizeof(T));
}

template <class T>
void copy_to_device(std::span<const std::type_identity_t<T>> from, DeviceSpan<T> to) {
  detail::copy_bytes(to.data(), Memory::device, from.data(), Memory::host, from.size_bytes());
}

template <class T>
void copy_to_host(DeviceSpan<const std::type_identity_t<T>> from, std::span<T> to) {
  detail::copy_bytes(to.data(), Memory::host, from.data(), Memory::device, from.size() * sizeof(T));
}

template <class T>
std::vector<std::remove_const_t<T>> to_host(DeviceSpan<T> from) {
  std::vector<std::remove_const_t<T>> values(from.size());
  copy_to_host(from, std::span(values));
  return values;
}

/// A span that owns its memory, which is zeroed at first. Copies share it.
template <class T>
class DeviceBuffer : public DeviceSpan<T> {
 public:
  DeviceBuffer() = default;
  DeviceBuffer(const char* label, Index size)
      : DeviceBuffer(detail::allocate_zeroed(label, size, sizeof(T), Memory::device), size) {}

  /// Moves values to the device. Where that is the host they stay put, so a data set is never held twice.
  static DeviceBuffer adopt(const char* label, std::vector<T> values) {
    const auto size = std::ssize(values);
    if (detail::device_is_host()) {
      const auto owner = std::make_shared<std::vector<T>>(std::move(values));
      return {std::shared_ptr<void>(owner, owner->data()), size};
    }
    DeviceBuffer buffer(detail::allocate_zeroed(label, size, sizeof(T), Memory::device, true), size);
    copy_to_device(std::span<const T>(values), DeviceSpan<T>(buffer));
    return buffer;
  }

  /// Only where the device is the host.
  static DeviceBuffer in_host_memory(std::shared_ptr<void> memory, Index size) {
    return {std::move(memory), size};
  }

  long use_count() const { return memory_.use_count(); }

 private:
  DeviceBuffer(std::shared_ptr<void> memory, Index size)
      : DeviceSpan<T>(static_cast<T*>(memory.get()), size), memory_(std::move(memory)) {}

  std::shared_ptr<void> memory_;
};

}  // namespace codistill
