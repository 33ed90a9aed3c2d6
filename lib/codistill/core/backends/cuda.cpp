#include "codistill/core/backends/cuda.hpp"

#include <unistd.h>

#include <csignal>
#include <thread>

#include "codistill/core/clock.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// A process has one GPU for life, as Kokkos does.
struct Gpu {
  int number = 0;
  cudaStream_t kernel_stream = nullptr;
  std::string device_name = "the GPU";
  std::string last_words;
};
Gpu gpu;

// After an error that corrupts the context, such as an illegal address, Kokkos prints the call and aborts.
void say_where_it_aborted(int /*signal*/) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, gpu.last_words.data(), gpu.last_words.size());
  _exit(static_cast<int>(ExitCode::failed));
}

Error no_gpu(cudaError_t status) {
  std::string causes;
  if (const auto visible = environment("CUDA_VISIBLE_DEVICES")) {
    causes += fmt::format("CUDA_VISIBLE_DEVICES, which is \"{}\", hides them; ", *visible);
  }
  if (environment("SLURM_JOB_ID")) causes += "the job did not ask Slurm for any (--gpus-per-node); ";
  return {
      ExitCode::failed,
      "this codistill is built for GPUs, but finds none on node {}: {}. Likely causes: {}this is a login "
      "node; the "
      "driver is missing, or too old for CUDA {}.{}. To train on CPUs, use a build with a Kokkos for CPUs.",
      host_name(),
      status == cudaSuccess ? "CUDA counts 0 devices" : cudaGetErrorString(status),
      causes,
      CUDART_VERSION / 1000,
      CUDART_VERSION % 1000 / 10};
}

/// A stream for copies beside the kernels, and an event that orders it with them.
struct CopyStream {
  cuda::SideStream stream;
  cuda::Event event;
};

// Never destroyed: at exit, CUDA may be gone first.
const CopyStream& uploads() {
  static const auto* const one = new CopyStream;
  return *one;
}
void start_copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  cuda::check(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync");
}

/// On a thread that has not chosen its GPU, a call would make a context on GPU 0.
template <cudaError_t (*Free)(void*)>
void free_on_own_gpu(void* memory) {
  cudaSetDevice(gpu.number);
  Free(memory);
}

}  // namespace

namespace cuda {

std::atomic<void (*)(const Event&)> while_waiting = nullptr;

const std::string& device_name() { return gpu.device_name; }

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // If the caller goes on, check_launch() must not find this error again.
  throw Error(status == cudaErrorMemoryAllocation ? ExitCode::bad_input : ExitCode::failed,
              "{} failed on {}: {}.", call, device_name(), cudaGetErrorString(status));
}

cudaStream_t kernel_stream() {
  use_gpu_on_this_thread();
  return gpu.kernel_stream;
}

Event::Event() {
  use_gpu_on_this_thread();
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreateWithFlags");
}

void Event::record(cudaStream_t stream) const { check(cudaEventRecord(event_, stream), "cudaEventRecord"); }

void Event::hold_back(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_, 0), "cudaStreamWaitEvent");
}

bool Event::has_happened() const {
  use_gpu_on_this_thread();
  const cudaError_t status = cudaEventQuery(event_);
  if (status != cudaErrorNotReady) check(status, "cudaEventQuery");
  return status == cudaSuccess;
}

SideStream::SideStream() {
  use_gpu_on_this_thread();
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest),
        "cudaStreamCreateWithPriority");
}

}  // namespace cuda

Marker::Marker() : event_(std::make_shared<cuda::Event>()) {}

void Marker::set() { static_cast<const cuda::Event*>(event_.get())->record(cuda::kernel_stream()); }

void Marker::wait() const {
  const auto& event = *static_cast<const cuda::Event*>(event_.get());
  for (const Stopwatch waited;;) {
    const bool has_happened = event.has_happened();
    // Also once it has happened: kernels go on after an abort, with a transfer's buffer half written.
    if (const auto watch = cuda::while_waiting.load()) watch(event);
    if (has_happened) return;
    // NCCL's threads may need this core.
    waited.seconds() < 1e-3 ? std::this_thread::yield() : std::this_thread::sleep_for(Seconds(50e-6));
  }
}

namespace backend {

bool is_gpu() { return true; }

std::optional<GpuIdentity> choose_gpu(Placement placement) {
  int visible = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&visible); status != cudaSuccess || visible == 0) {
    throw no_gpu(status);
  }
  // Under --gpus-per-task each rank sees only its own, as number 0.
  gpu.number = placement.rank_on_node % visible;
  gpu.device_name = fmt::format("GPU {} of node {} (rank {})", gpu.number, host_name(), placement.rank);
  gpu.last_words = fmt::format("error: the process with {} aborted; the lines above say in which call.\n",
                               gpu.device_name);
  std::signal(SIGABRT, say_where_it_aborted);
  cuda::use_gpu_on_this_thread();

  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, gpu.number), "cudaGetDeviceProperties");
  std::string uuid;
  for (const char byte : properties.uuid.bytes) {
    uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  return GpuIdentity{gpu.number, properties.name, uuid};
}

void use_gpu_on_this_thread() {
  [[maybe_unused]] thread_local const bool chosen =
      (cuda::check(cudaSetDevice(gpu.number), "cudaSetDevice"), true);
}

void use_stream(void* stream) { gpu.kernel_stream = static_cast<cudaStream_t>(stream); }

void check_launch(const char* label) {
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess)
    cuda::check(status, fmt::format("the launch of the kernel \"{}\"", label).c_str());
}

std::optional<double> free_gpu_memory() {
  cuda::use_gpu_on_this_thread();
  std::size_t free = 0;
  std::size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<double>(free);
}

std::shared_ptr<void> allocate(const char* label, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  cuda::use_gpu_on_this_thread();
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // As in cuda::check().
    throw bad_input(
        "GPU {} of node {} is out of memory: allocating {} for \"{}\" failed. Use a smaller model or "
        "--batch-size, or --accumulate.",
        gpu.number, host_name(), format_bytes(static_cast<double>(bytes)), label);
  }
  cuda::check(status, "cudaMalloc");
  return {memory, free_on_own_gpu<cudaFree>};
}

void zero(void* device, std::size_t bytes) {
  cuda::check(cudaMemsetAsync(device, 0, bytes, cuda::kernel_stream()), "cudaMemsetAsync");
}

void copy_on_device(void* to, const void* from, std::size_t bytes) {
  start_copy(to, from, bytes, cudaMemcpyDeviceToDevice, cuda::kernel_stream());
}

std::shared_ptr<void> allocate_pinned(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  cuda::use_gpu_on_this_thread();
  void* memory = nullptr;
  cuda::check(cudaMallocHost(&memory, bytes), "cudaMallocHost");
  return {memory, free_on_own_gpu<cudaFreeHost>};
}

void download(void* pinned, const void* device, std::size_t bytes) {
  if (bytes > 0) start_copy(pinned, device, bytes, cudaMemcpyDeviceToHost, cuda::kernel_stream());
}

void upload(void* device, const void* pinned, std::size_t bytes) {
  if (bytes == 0) return;
  cudaStream_t kernels = cuda::kernel_stream();
  start_copy(device, pinned, bytes, cudaMemcpyHostToDevice, uploads().stream);
  uploads().event.record(uploads().stream);
  uploads().event.hold_back(kernels);
}

}  // namespace backend
}  // namespace codistill
