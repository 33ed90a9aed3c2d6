#pragma once

#include "codistill/core/device_memory.hpp"
#include "codistill/core/dtype.hpp"

namespace codistill {

/// A DeviceSpan whose dtype is known only at run time.
template <class Void>
class BasicTypedSpan {
 public:
  BasicTypedSpan() = default;
  BasicTypedSpan(BasicTypedPointer<Void> data, Index size) : data_(data), size_(size) {}
  template <HasDType T>
  requires std::is_convertible_v<T*, Void*> BasicTypedSpan(const DeviceSpan<T>& span)
      : data_(span.data()), size_(span.size()) {}
  template <class Other>
  requires std::is_same_v<const Other, Void> BasicTypedSpan(const BasicTypedSpan<Other>& other)
      : data_(other.data()), size_(other.size()) {}

  BasicTypedPointer<Void> data() const { return data_; }
  DType dtype() const { return data_.dtype(); }
  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }
  BasicTypedSpan subspan(Range range) const { return {data_ + range.first, range.count}; }
  BasicTypedSpan first(Index count) const { return {data_, count}; }

  /// These two throw if the dtype is another.
  template <class T>
  auto as() const {
    return DeviceSpan(data_.template as<T>(), size_);
  }
  auto floats() const { return as<float>(); }
  /// For an optional result.
  template <class T>
  auto* data_or_null() const {
    return empty() ? nullptr : data_.template as<T>();
  }

  auto bytes() const {
    using Byte = typename BasicTypedPointer<Void>::template Element<std::uint8_t>;
    return DeviceSpan(static_cast<Byte*>(data_.address()), size_ * size_of(dtype()));
  }

  /// visit(span), as a DeviceSpan of float or of BFloat16.
  template <class Visit>
  auto visit(const Visit& visit) const {
    return data_.visit([&](auto* values) { return visit(DeviceSpan(values, size_)); });
  }

 private:
  BasicTypedPointer<Void> data_;
  Index size_ = 0;
};

using TypedSpan = BasicTypedSpan<void>;
using ConstTypedSpan = BasicTypedSpan<const void>;

/// As aligned_size() for floats.
constexpr Index aligned_size(Index elements, DType dtype) {
  const Index unit = kAlignedFloats * Index{sizeof(float)} / size_of(dtype);
  return divide_up(elements, unit) * unit;
}

inline void zero(TypedSpan values) { zero(values.bytes()); }

/// A TypedSpan that owns its memory, which is zeroed at first. Copies share it.
class TypedBuffer : public TypedSpan {
 public:
  TypedBuffer() = default;
  TypedBuffer(const char* label, Index size, DType dtype)
      : TypedBuffer(DeviceBuffer<std::uint8_t>(label, size * size_of(dtype)), size, dtype) {}

  /// Its bytes, with a share in their ownership.
  const DeviceBuffer<std::uint8_t>& buffer() const { return memory_; }

 private:
  TypedBuffer(DeviceBuffer<std::uint8_t> memory, Index size, DType dtype)
      : TypedSpan({memory.data(), dtype}, size), memory_(std::move(memory)) {}

  DeviceBuffer<std::uint8_t> memory_;
};

/// Hands out consecutive parts of a workspace, which is counted in floats, as spans of any dtype.
class Workspace {
 public:
  explicit Workspace(Floats memory) : rest_(memory) {}

  /// The floats that a part takes.
  static constexpr Index floats_for(Index size, DType dtype) {
    constexpr Index kAlignedBytes = 256;  // What cuDNN asks for.
    return divide_up(size * size_of(dtype), kAlignedBytes) * (kAlignedBytes / Index{sizeof(float)});
  }

  TypedSpan take(Index size, DType dtype) {
    const TypedSpan part({rest_.data(), dtype}, size);
    const Index used = floats_for(size, dtype);
    if (used > rest_.size()) throw std::logic_error("a workspace is too small");
    rest_ = rest_.subspan({used, rest_.size() - used});
    return part;
  }
  Floats remainder() const { return rest_; }

 private:
  Floats rest_;
};

/// A view of a row-major tensor [batch, *sample_shape] in device memory. The batch may be empty.
template <class Void>
struct BasicTensor : BasicTypedSpan<Void> {
  const Shape* sample_shape = nullptr;

  Index sample_size() const { return element_count(*sample_shape); }
  /// As a matrix [rows, width], whose width is the last axis.
  Index width() const { return sample_shape->back(); }
  Index rows() const { return this->size() / width(); }
};

using Tensor = BasicTensor<void>;
using ConstTensor = BasicTensor<const void>;

}  // namespace codistill
