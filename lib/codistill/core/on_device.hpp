#pragma once

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// For a few values that need no label of their own, as in probes and tests.
template <class T>
DeviceBuffer<T> on_device(std::vector<T> values) {
  return DeviceBuffer<T>::adopt("values", std::move(values));
}

}  // namespace codistill
