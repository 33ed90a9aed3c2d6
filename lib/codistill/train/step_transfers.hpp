#pragma once

#include <utility>
#include <vector>

#include "codistill/comm/group.hpp"

namespace codistill {

/// The transfers inside training steps. Over NCCL only the kernels wait for them: the host goes on to launch
/// the next step, and makes sure of a step's transfers one step later. Over MPI, they are done once the
/// kernels may go on.
class StepTransfers {
 public:
  void add(Request request) { started_.push_back(std::move(request)); }

  /// The kernels launched from now on see the results of all that was added.
  void before_next_kernel() {
    for (Request& request : started_) {
      request.before_next_kernel();
      of_this_step_.push_back(std::move(request));
    }
    started_.clear();
  }

  void end_step() {
    for (Request& request : of_last_step_) request.wait();
    of_last_step_.clear();
    std::swap(of_last_step_, of_this_step_);
  }

  /// Before the host waits for the device. That wait would have no eye for a deadline or an error.
  void finish() {
    end_step();
    end_step();
  }

 private:
  std::vector<Request> started_, of_this_step_, of_last_step_;
};

}  // namespace codistill
