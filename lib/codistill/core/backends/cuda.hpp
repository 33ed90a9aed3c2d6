#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <string>

#include "codistill/core/backend.hpp"

// For the CUDA back ends of all folders.
namespace codistill::cuda {

/// "GPU 1 of node gpu-017 (rank 5)".
const std::string& device_name();
void check(cudaError_t status, const char* call);

using backend::use_gpu_on_this_thread;
cudaStream_t kernel_stream();

class Event {
 public:
  Event();
  ~Event() { cudaEventDestroy(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(cudaStream_t stream) const;
  /// What is launched on the stream from now on waits for the event. The host does not.
  void hold_back(cudaStream_t stream) const;
  bool has_happened() const;

 private:
  cudaEvent_t event_ = nullptr;
};

/// Runs beside the kernels, and gets the GPU ahead of them: the transfers on it are what they will wait for.
class SideStream {
 public:
  SideStream();
  ~SideStream() { cudaStreamDestroy(stream_); }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;

  operator cudaStream_t() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// Marker::wait() calls this again and again, with the event that it waits for. The NCCL transport puts a
/// function here that throws its errors: without that, the kernels would wait for a failed transfer forever.
extern std::atomic<void (*)(const Event&)> while_waiting;

}  // namespace codistill::cuda
