#pragma once

#include <string>

namespace codistill {

/// Kokkos's lifetime. Every DeviceBuffer must be gone before this is.
class Device {
 public:
  Device();
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  /// "cpu".
  static std::string kind();
  /// "Kokkos 3.4.1 Serial, 1 thread".
  static std::string description();
  static int threads();
  /// Returns once every kernel has finished.
  static void wait();
};

}  // namespace codistill
