#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <mutex>
#include <string>

// A mock for the CUDA runtime, cuBLAS, cuDNN and NCCL, which checks this project's logic and nothing more.
//
// Every stream, the kernels' included, does its work as late as it may: when the host waits for it, or else
// after some milliseconds. Code that does not wait properly therefore sees stale data. Device memory is
// protected from the host except while a stream works on it.
//
//   MOCK_CUDA_GPUS, CUDA_VISIBLE_DEVICES   the GPUs
//   MOCK_CUDA_FREE_BYTES                   their memory
//   MOCK_CUDA_NCCL_VERSION                 as ncclGetVersion gives it
//   MOCK_CUDA_NO_CUDNN_ALGORITHM           cuDNN lists no engine that can be used
//   MOCK_CUDA_CUDNN_REFUSES                every engine refuses to run
//   MOCK_CUDA_TEAM_THREADS                 the most threads in a team. The default is 5, for speed.
//   MOCK_CUDA_FAIL="CALL RANK N"           the Nth such call on that rank fails. The call "kernel" is a
//   launch. MOCK_CUDA_WRONG=WHAT                   "gemm", "bias", "batched" or "convolution" gives wrong
//   results MOCK_CUDA_STOP="CALL RANK N"           it stops the process MOCK_CUDA_HANG="CALL RANK N" it never
//   returns MOCK_CUDA_TRACE=PATH                   each rank lists its launches, copies and NCCL calls in
//   PATH.RANK

struct CUstream_st {
  /// Each returns whether it has finished.
  std::deque<std::function<bool()>> work;
  long finished = 0;  ///< How many have left the queue.
  long due = 0;       ///< So many have waited long enough to run unasked.
  int nccl_calls_in_progress = 0;
  bool waits_for_kernels = false;  ///< Since NCCL last launched on it.
};

namespace mock {

/// Guards everything. While a test holds it, no work runs unasked.
std::recursive_mutex& mutex();

/// Ends the process with code 99, unless a test has put another handler in place.
void require(bool holds, const std::string& rule);
extern std::function<void(const std::string&)> on_broken_rule;

std::string setting(const char* name, const char* otherwise);
void trace(const std::string& line);
/// For the trace: " unaligned" if an address is no multiple of 16.
std::string alignment_of(std::initializer_list<const void*> addresses);
bool is_told_to_fail(const std::string& call);
/// For tests: the next call of this name fails.
void fail_next(const std::string& call);
/// What cudaGetLastError returns.
extern thread_local cudaError_t last_error;
/// The card that this thread has chosen, whatever its number here.
int current_card();

/// The null stream is the kernels'.
void enqueue(cudaStream_t stream, std::function<bool()> work);
bool is_idle(cudaStream_t stream);
/// Runs all that can run. True if nothing is left.
bool move_streams_on();

bool is_device_memory(const void* address);
/// Work calls this before it touches device memory. The streams protect it again when they pause.
void unprotect_device_memory();
void protect_device_memory();

/// NCCL kernels whose communicator has reported an error, and has not been aborted.
extern int spinning_kernels;

/// TF32 keeps 10 bits of each operand's fraction.
inline float as_tf32(float value) {
  return __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, value) + (1U << 12)) >> 13 << 13);
}

/// An element of an array of float32, or of bfloat16.
inline float load(const void* values, long index, bool is_bfloat16) {
  if (!is_bfloat16) return static_cast<const float*>(values)[index];
  return __builtin_bit_cast(float, unsigned{static_cast<const unsigned short*>(values)[index]} << 16);
}

inline void store(void* values, long index, bool is_bfloat16, float value) {
  if (!is_bfloat16) return void(static_cast<float*>(values)[index] = value);
  const auto bits = __builtin_bit_cast(unsigned, value);
  static_cast<unsigned short*>(values)[index] =
      static_cast<unsigned short>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

}  // namespace mock
