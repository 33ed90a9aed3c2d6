#pragma once

#include <span>
#include <utility>
#include <vector>

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// Some row numbers, on the device for its kernels, and on the host for a data set that stays there.
struct Rows : DeviceSpan<const Index> {
  const Index* on_host = nullptr;

  Rows window(Range range) const { return {DeviceSpan::window(range), on_host + range.first}; }
};

/// Owns both copies.
class RowList {
 public:
  explicit RowList(std::vector<Index> rows) : on_device_("row numbers", std::ssize(rows)) {
    assign(std::move(rows));
  }

  /// As many as before.
  void assign(std::vector<Index> rows) {
    on_host_ = std::move(rows);
    copy_to_device(on_host_, on_device_);
  }
  Rows all() const { return {on_device_, on_host_.data()}; }
  Index size() const { return on_device_.size(); }
  bool empty() const { return size() == 0; }

 private:
  std::vector<Index> on_host_;
  DeviceBuffer<Index> on_device_;
};

}  // namespace codistill
