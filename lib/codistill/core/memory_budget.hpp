#pragma once

#include <memory>
#include <vector>

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// Counts the DeviceBuffers and PinnedBuffers that this thread makes while it exists, so that no class has to
/// predict its own memory.
///
/// Until commit() their memory is only reserved, and once a limit is passed they get none at all. So a model
/// of any size is counted at once, but a constructor that runs under a budget must not touch what it
/// allocates. DeviceBuffer::adopt() is the exception.
class MemoryBudget {
 public:
  /// On a CPU all memory counts as the device's.
  struct Amounts {
    double device = 0;
    double host = 0;
  };

  explicit MemoryBudget(Amounts limits);
  ~MemoryBudget();
  MemoryBudget(const MemoryBudget&) = delete;
  MemoryBudget& operator=(const MemoryBudget&) = delete;

  /// Null outside of one.
  static MemoryBudget* current();

  /// For memory that comes from elsewhere.
  void count(double bytes, Memory memory);
  /// Null if it does not fit.
  std::shared_ptr<void> reserve(const char* label, double bytes, Memory memory);

  Amounts needed() const { return needed_; }
  /// A limit comes down if the system refuses an allocation.
  Amounts limits() const { return limits_; }
  bool fits() const { return needed_.device <= limits_.device && needed_.host <= limits_.host; }

  /// Zeroes all that was reserved, and stops counting. It must fit.
  void commit();

 private:
  struct Reservation {
    std::weak_ptr<void> start;
    std::size_t bytes;
    Memory memory;
  };

  Amounts limits_, needed_;
  std::vector<Reservation> reservations_;
};

}  // namespace codistill
