#pragma once

#include <vector>

#include "codistill/comm/operation.hpp"

namespace codistill::detail {

/// One member's part of an operation is a list of these. Positions count elements: first those of the
/// operation's buffer, and beyond its end those of scratch memory.
struct Step {
  enum Kind { copy, reduce, send, receive };

  Kind kind;
  /// A round starts when the one before it is done. Its copies and reductions come before its messages.
  int round;
  Range values;      ///< What it sends, or writes.
  Index source = 0;  ///< Of a copy or a reduction.
  int peer = 0;

  bool is_message() const { return kind == send || kind == receive; }
};

/// Replaces `steps` by this member's, and returns how many elements of scratch memory they need.
///
/// MPI's own collectives need a communicator for each group, whose creation takes three round trips, and
/// they cannot be paced. These take half a round trip in a small group. Every member gets the same bits.
Index plan_steps(const Operation& operation, int rank, int size, std::vector<Step>& steps);

}  // namespace codistill::detail
