#pragma once

#include <deque>

#include "codistill/core/device.hpp"
#include "codistill/core/pinned_buffer.hpp"
#include "codistill/data/dataset.hpp"

namespace codistill {

/// Rows of equal width, wherever they are kept. Those of a data set that is too large for the GPU stay on the
/// host, which runs ahead of the kernels: it collects and sends a batch while they work on the ones before.
template <class T>
class RowStore {
 public:
  /// The values lie in `memory`. Where the device is the host they stay put, and may change between gathers.
  RowStore(const std::shared_ptr<void>& memory, T* values, Index rows, Index width, DataDevice device)
      : width_(width) {
    if (device == DataDevice::host) {
      on_host_ = {memory, values};
    } else if (detail::device_is_host()) {
      on_device_ = DeviceBuffer<T>::in_host_memory({memory, values}, rows * width);
    } else {
      on_device_ = {"data set", rows * width};
      copy_to_device(std::span<const T>(values, rows * width), on_device_);
    }
  }

  /// Calls kernel(table, rows of it) with both on the device.
  template <class Kernel>
  void gather(Rows rows, Kernel kernel) {
    if (!on_host_) return kernel(on_device_, rows);
    if (rows.empty()) return;
    if (rows.size() > in_order_.size()) allocate_slots(rows.size());
    Slot& slot = slots_.at(turn_++ % slots_.size());
    slot.consumed.wait();
    for (Index r = 0; r < rows.size(); ++r) {
      std::copy_n(on_host_.get() + rows.on_host[r] * width_, width_, slot.on_host.data() + r * width_);
    }
    slot.on_host.upload(slot.on_device.first(rows.size() * width_));
    kernel(slot.on_device, in_order_.first(rows.size()));
    slot.consumed.set();
  }

 private:
  struct Slot {
    PinnedBuffer<T> on_host;
    DeviceBuffer<T> on_device;
    Marker consumed;
  };

  void allocate_slots(Index rows) {
    Device::wait();
    slots_.resize(3);
    for (Slot& slot : slots_) {
      slot.on_host = PinnedBuffer<T>(rows * width_);
      slot.on_device = {"a batch on its way", rows * width_};
      slot.consumed.set();  // Behind the kernel that zeroes it.
    }
    in_order_ = DeviceBuffer<Index>::adopt("rows in order", all_rows(rows));
  }

  Index width_;
  DeviceBuffer<T> on_device_;
  std::shared_ptr<T> on_host_;
  std::deque<Slot> slots_;
  std::size_t turn_ = 0;
  DeviceBuffer<Index> in_order_;
};

}  // namespace codistill
