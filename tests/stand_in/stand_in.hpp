#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <mutex>
#include <string>

// A stand-in for the CUDA runtime, cuBLAS and NCCL, which checks this project's logic and nothing more.
//
// The null stream is the kernels'. They run on the CPU, so all on it happens at once. Any other stream does
// its work as late as it may: only while somebody asks for it. Code that does not wait properly therefore
// sees stale data.
//
// STAND_IN_GPUS and CUDA_VISIBLE_DEVICES set the GPUs, STAND_IN_FREE_BYTES their memory, and
// STAND_IN_FAIL="CALL RANK N" makes the Nth such call on that rank fail. STAND_IN_STOP stops the process
// there.

struct CUstream_st {
  /// Each returns whether it has finished.
  std::deque<std::function<bool()>> work;
  int nccl_calls_in_progress = 0;
  bool waits_for_kernels = false;  ///< Since NCCL last launched on it.
};

namespace stand_in {

std::recursive_mutex& mutex();

/// Ends the process with code 99, unless a test has put another handler in place.
void require(bool holds, const std::string& rule);
extern std::function<void(const std::string&)> on_broken_rule;

bool is_told_to_fail(const std::string& call);
/// The card that this thread has chosen, whatever its number here.
int current_card();
void move_streams_on();

}  // namespace stand_in
