#pragma once

#include <mpi.h>

#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill::detail {

/// One message of any length, as its sender or its receiver sees it.
struct Transfer {
  bool is_send;
  int peer;
  int tag;  ///< The next higher one is taken too.
  std::byte* data;
  Index count;
  MPI_Datatype type;
  Index element_bytes;

  // The Pacer's.
  bool is_released = false;
  Index posted = 0, finished = 0;  ///< Of its requests.
};

/// Passes messages to MPI in small pieces, and only a few at a time.
///
/// Over TCP, all messages between two ranks share one connection. Behind a whole model, heartbeats would wait
/// for minutes, and so would the acknowledgement that the opposite direction needs to start. A piece is small
/// enough to need none. Instead the receiver of a long message says once that it is ready.
class Pacer {
 public:
  /// `on_arrival` is told the sender of each piece of a long message.
  Pacer(MPI_Comm comm, std::function<void(int)> on_arrival)
      : comm_(comm), on_arrival_(std::move(on_arrival)) {}

  /// Transfers with the same peer, tag and direction travel in the order of these calls. Each must stay in
  /// place until it is done.
  void enqueue(Transfer& transfer);
  /// Its buffer is ready.
  void release(Transfer& transfer);
  static bool is_done(const Transfer& transfer);

  /// Returns whether any piece has finished.
  bool advance();
  /// Forgets all transfers. MPI may still use their memory.
  void abandon();

 private:
  struct Lane {
    std::vector<Transfer*> waiting;  ///< Those that have pieces left to post.
    int under_way = 0;
  };
  struct Posted {
    Lane* lane;
    Transfer* transfer;
    bool is_incoming;
  };

  Lane& lane_of(const Transfer& transfer) { return lanes_[{transfer.peer, transfer.tag, transfer.is_send}]; }
  void fill(Lane& lane);
  void post_next(Lane& lane, Transfer& transfer);

  MPI_Comm comm_;
  std::function<void(int)> on_arrival_;
  std::map<std::tuple<int, int, bool>, Lane> lanes_;
  std::vector<MPI_Request> requests_;
  std::vector<Posted> posted_;  ///< One for each request.
  std::vector<int> finished_;
};

}  // namespace codistill::detail
