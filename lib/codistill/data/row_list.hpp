#pragma once

#include <numeric>
#include <utility>
#include <vector>

#include "codistill/core/device.hpp"
#include "codistill/core/device_memory.hpp"

namespace codistill {

/// Some row numbers, on the device for its kernels, and on the host for a data set that stays there.
struct Rows : DeviceSpan<const Index> {
  const Index* on_host = nullptr;

  Rows subspan(Range range) const { return {DeviceSpan::subspan(range), on_host + range.first}; }
};

/// Owns both copies, which are one where the device is the host.
class RowList {
 public:
  explicit RowList(std::vector<Index> rows = {}) { assign(std::move(rows)); }

  void assign(std::vector<Index> rows) {
    on_host_ = std::move(rows);
    if (detail::device_is_host()) return;
    Device::wait();  // Freeing memory waits for the kernels too, but would miss an NCCL error.
    if (on_device_.size() < size()) {
      on_device_ = DeviceBuffer<Index>::adopt("row numbers", on_host_);
    } else {
      copy_to_device(on_host_, on_device_.first(size()));
    }
  }
  Rows all() const {
    return {{on_device_.empty() ? on_host_.data() : on_device_.data(), size()}, on_host_.data()};
  }
  Index size() const { return std::ssize(on_host_); }
  bool empty() const { return size() == 0; }

 private:
  std::vector<Index> on_host_;
  DeviceBuffer<Index> on_device_;
};

/// 0, 1, ..., rows - 1.
inline std::vector<Index> all_rows(Index rows) {
  std::vector<Index> numbers(rows);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace codistill
