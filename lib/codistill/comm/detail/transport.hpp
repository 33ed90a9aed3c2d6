#pragma once

#include <memory>
#include <string>
#include <vector>

#include "codistill/comm/operation.hpp"

namespace codistill::detail {

enum class Progress { none, some, done };

/// Moves one group's bytes. It never blocks: deadlines and aborts are the caller's.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual std::string name() const = 0;
  /// Returns a ticket, which is valid until poll() has said done. `owner` is held for as long as the buffer
  /// is in use.
  virtual int start(const Operation& operation, std::shared_ptr<const void> owner) = 0;
  virtual Progress poll(int ticket) = 0;
  /// Gives up whatever is pending. Only the destructor may follow.
  virtual void abandon() = 0;
  virtual int mpi_handle() const = 0;
};

/// Called by every member, and by them alone. `tag` keeps apart groups that are made at the same time.
std::unique_ptr<Transport> make_mpi_transport(const std::vector<int>& members, int tag);

}  // namespace codistill::detail
