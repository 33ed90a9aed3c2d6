#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "codistill/core/index.hpp"

namespace codistill::detail {

enum class Topic : Index {
  status,
  status_seen,
  poll,
  poll_reply,
  failure,
  fault_reported,
  out_of_descriptors,
  ping,
  pong,
  abort,
  sync_requested,
  sync_step_asked,
  sync_step_promised,
  sync_step_fixed,
};

/// What the numbers mean depends on the topic.
struct Message {
  Topic topic;
  Index first = 0;
  Index second = 0;
  std::string text;
  int sender = 0;
};

/// Short messages between any two ranks, on a communicator that the groups share. Nothing here ever waits for
/// a peer.
class Mailbox {
 public:
  /// Collective over the job. `on_post` is told when there is something to deliver.
  explicit Mailbox(std::function<void()> on_post);
  ~Mailbox();

  int rank() const;
  int size() const;

  /// As MPI_Comm_c2f gives it.
  int communicator() const;
  /// The first of `count` tags that no other message to or from the peer has. The peer gets the same one if
  /// it makes the same calls.
  int take_tags(int peer, int count);

  /// From any thread.
  void post(int to, const Message& message);

  /// From one thread: sends what was posted, and returns the next message that has come.
  std::optional<Message> exchange();

  /// Before MPI ends.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace codistill::detail
