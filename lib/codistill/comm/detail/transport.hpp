#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/operation.hpp"

namespace codistill::detail {

class Control;

enum class Progress { none, some, handed_over, done };

/// Moves one group's bytes. It never blocks: deadlines and aborts are the caller's.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual std::string name() const = 0;
  /// Returns a ticket, which is valid until poll() has said done. `owner` is held for as long as the buffer
  /// is in use.
  virtual int start(const Operation& operation, std::shared_ptr<const void> owner) = 0;
  virtual Progress poll(int ticket) = 0;
  /// Like poll(), but may say handed_over before the end: the device then holds later kernels back on its
  /// own.
  virtual Progress hand_over(int ticket) { return poll(ticket); }
  /// Gives up whatever is pending. Only the destructor may follow.
  virtual void abandon() = 0;
  /// A communicator of the members. The first call makes it, and waits for all of them.
  virtual int mpi_handle() = 0;
};

/// Called by every member, and by them alone, in the same order as for their other groups.
std::unique_ptr<Transport> make_mpi_transport(Control& control, const std::vector<int>& members);
/// Moves the operations of all those on, also while their own threads compute or wait in another group.
void advance_mpi_transports();

/// Lets it carry a GPU's memory too.
std::unique_ptr<Transport> make_staged_transport(std::unique_ptr<Transport> mpi, int rank, int size);

/// What a transport needs to connect a group's members, which is the one time that it waits.
struct GroupSite {
  Control& control;
  int rank;
  int size;
  /// From any thread: the message of GroupAborted, if the group has been aborted.
  std::function<std::optional<std::string>()> abort_message;
};

// Each file of backends/ provides these.
/// Nothing in a build without NCCL.
std::optional<std::string> nccl_version();
/// Throws if the library that was loaded is too old.
void require_usable_nccl();
/// For every wait, in whichever group: a peer may be waiting for one of those.
void launch_queued_nccl_calls();
/// `fallback` carries what is on the host, and what NCCL cannot.
std::unique_ptr<Transport> make_nccl_transport(std::unique_ptr<Transport> fallback, const GroupSite& site);

}  // namespace codistill::detail
