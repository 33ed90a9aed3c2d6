#pragma once

#include <memory>

#include "codistill/core/backend.hpp"
#include "codistill/core/device_memory.hpp"

namespace codistill {

/// Host memory that the device copies from and to while the host goes on. A Marker tells when a copy is over.
template <class T>
class PinnedBuffer {
 public:
  explicit PinnedBuffer(Index size = 0)
      : memory_(detail::allocate_zeroed("host memory", size, sizeof(T), Memory::host)), size_(size) {}

  T* data() const { return static_cast<T*>(memory_.get()); }
  Index size() const { return size_; }
  long use_count() const { return memory_.use_count(); }
  bool empty() const { return size_ == 0; }
  std::span<T> span() const { return {data(), static_cast<std::size_t>(size_)}; }

  /// An asynchronous copy from the device, on the compute stream, to the elements from `first` on.
  void download(DeviceSpan<const T> from, Index first = 0) const {
    backend::download(data() + first, from.data(), from.size() * sizeof(T));
  }
  /// No kernel that is still running may use `to`. Later ones see the elements from `first` on.
  void upload(DeviceSpan<T> to, Index first = 0) const {
    backend::upload(to.data(), data() + first, to.size() * sizeof(T));
  }

 private:
  std::shared_ptr<void> memory_;
  Index size_;
};

}  // namespace codistill
