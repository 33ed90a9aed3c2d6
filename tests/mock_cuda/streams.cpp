#include <cstdlib>
#include <memory>
#include <set>
#include <thread>

#include "mock.hpp"

/// It has happened once its stream has finished so much work.
struct CUevent_st {
  std::shared_ptr<CUstream_st> stream;
  long position = 0;
};

namespace mock {
namespace {

struct Streams {
  std::shared_ptr<CUstream_st> kernels = std::make_shared<CUstream_st>();
  std::set<std::shared_ptr<CUstream_st>> others;
};

Streams& streams() {
  static auto* const all = new Streams;  // The device's thread outlives main().
  return *all;
}

std::shared_ptr<CUstream_st> usable(cudaStream_t stream) {
  current_card();
  if (stream == nullptr) return streams().kernels;
  for (const auto& other : streams().others) {
    if (other.get() != stream) continue;
    require(stream->nccl_calls_in_progress == 0,
            "nothing goes onto a stream while an NCCL call for it is in progress");
    return other;
  }
  require(false, "a stream is used only while it exists");
  return nullptr;
}

long end_of(const CUstream_st& stream) { return stream.finished + std::ssize(stream.work); }

bool run_until(CUstream_st& stream, long position) {
  for (; stream.finished < position && stream.work.front()(); ++stream.finished) stream.work.pop_front();
  return stream.finished >= position;
}

bool run_until(const CUevent_st& event) { return !event.stream || run_until(*event.stream, event.position); }

bool run_side_streams() {
  bool all_done = true;
  for (const auto& stream : streams().others) all_done &= run_until(*stream, end_of(*stream));
  return all_done;
}

/// A real device needs no asking, and a peer may be waiting for a transfer while this rank waits in MPI.
[[noreturn]] void run_overdue_work(int device) {
  cudaSetDevice(device);
  const auto run_overdue = [](CUstream_st& stream) {
    run_until(stream, stream.due);
    stream.due = end_of(stream);
  };
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const std::lock_guard lock(mutex());
    run_overdue(*streams().kernels);
    for (const auto& stream : streams().others) run_overdue(*stream);
    protect_device_memory();
  }
}

void start_device_thread() {
  int device = 0;
  cudaGetDevice(&device);
  std::thread(run_overdue_work, device).detach();
  std::atexit([] { mutex().lock(); });  // It must not meet the destructors of static objects.
}

}  // namespace

void enqueue(cudaStream_t stream, std::function<bool()> work) {
  const std::lock_guard lock(mutex());
  usable(stream)->work.push_back(std::move(work));
  static std::once_flag started;
  std::call_once(started, start_device_thread);
}

bool is_idle(cudaStream_t stream) { return usable(stream)->work.empty(); }

bool move_streams_on() {
  const bool kernels_done = run_until(*streams().kernels, end_of(*streams().kernels));
  const bool others_done = run_side_streams();
  protect_device_memory();
  return kernels_done && others_done;
}

}  // namespace mock

using mock::mutex;

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  const std::lock_guard lock(mutex());
  mock::current_card();
  *stream = mock::streams().others.insert(std::make_shared<CUstream_st>()).first->get();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(mutex());
  mock::move_streams_on();
  mock::require(stream->work.empty(), "a stream's work has ended, or was aborted, before the stream goes");
  std::erase_if(mock::streams().others, [&](const auto& other) { return other.get() == stream; });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  mock::current_card();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(mutex());
  event->stream = mock::usable(stream);
  event->position = mock::end_of(*event->stream);
  return cudaSuccess;
}

// Only the work up to the event runs, so that one wait does not make up for another that is missing.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard lock(mutex());
  // The kernels' stream runs dry if the host waits for the last thing on it.
  if (event->stream == mock::streams().kernels && event->position == mock::end_of(*event->stream))
    mock::trace("stall");
  const bool happened = mock::run_until(*event);
  if (!happened) mock::run_side_streams();  // The peer may need another of this rank's transfers first.
  mock::protect_device_memory();
  return happened ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(mutex());
  if (stream != nullptr && event->stream == mock::streams().kernels) stream->waits_for_kernels = true;
  mock::enqueue(stream, [awaited = *event] { return mock::run_until(awaited); });
  return cudaSuccess;
}

// cudaStreamSynchronize and its kin are missing on purpose: a wait that cannot see a deadline does not link.
