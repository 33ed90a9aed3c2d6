#pragma once

#include <functional>

#include "codistill/core/pulse.hpp"

namespace codistill {

/// Tells the watchdog that this rank is making progress. Long operations must call it after each piece of
/// work, about ten times a second or more, so that a slow rank is not taken for a stuck one.
void heartbeat();

/// The process's one counter of heartbeats.
Pulse& process_heartbeat();

/// While it lives, heartbeat() on this thread calls the handler instead. That keeps a background thread from
/// hiding a stuck rank, and lets the handler cancel the work by throwing.
class HeartbeatHandler {
 public:
  explicit HeartbeatHandler(std::function<void()> handler);
  ~HeartbeatHandler();
  HeartbeatHandler(const HeartbeatHandler&) = delete;
  HeartbeatHandler& operator=(const HeartbeatHandler&) = delete;

 private:
  std::function<void()> handler_;
  const std::function<void()>* outer_;
};

}  // namespace codistill
