#include <fmt/format.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <thread>
#include <vector>

#include "stand_in.hpp"

struct CUevent_st {
  std::shared_ptr<bool> happened = std::make_shared<bool>(true);
};

namespace stand_in {
namespace {

std::set<cudaStream_t> streams;
thread_local int chosen_device = -1;

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

std::vector<int> visible_cards() {
  std::vector<int> cards;
  if (const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream list(chosen);
    for (std::string card; std::getline(list, card, ',');) cards.push_back(std::stoi(card));
  } else {
    while (std::ssize(cards) < std::stoi(setting("STAND_IN_GPUS", "16"))) {
      cards.push_back(static_cast<int>(cards.size()));
    }
  }
  return cards;
}

void require_usable(cudaStream_t stream) {
  current_card();
  require(stream == nullptr || streams.contains(stream), "a stream is used only while it exists");
  require(stream == nullptr || stream->nccl_calls_in_progress == 0,
          "nothing goes onto a stream while an NCCL call for it is in progress");
}

}  // namespace

std::recursive_mutex& mutex() {
  static std::recursive_mutex one;
  return one;
}

std::function<void(const std::string&)> on_broken_rule = [](const std::string& rule) {
  fmt::print(stderr, "stand-in: this rule was broken: {}\n", rule);
  std::_Exit(99);
};

void require(bool holds, const std::string& rule) {
  if (!holds) on_broken_rule(rule);
}

bool is_told_to_fail(const std::string& call) {
  static std::map<std::string, int> calls;
  const std::string this_one =
      fmt::format("{} {} {}", call, setting("OMPI_COMM_WORLD_RANK", "0"), ++calls[call]);
  if (this_one == setting("STAND_IN_STOP", "")) std::raise(SIGSTOP);
  return this_one == setting("STAND_IN_FAIL", "");
}

int current_card() {
  require(chosen_device >= 0, "each thread chooses its device before it uses one");
  return visible_cards().at(chosen_device);
}

void move_streams_on() {
  for (cudaStream_t stream : streams) {
    while (!stream->work.empty() && stream->work.front()()) stream->work.pop_front();
  }
}

}  // namespace stand_in

using stand_in::mutex;

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the stand-in";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(stand_in::visible_cards().size());
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  stand_in::chosen_device = device;
  return device < std::ssize(stand_in::visible_cards()) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDevice(int* device) {
  *device = stand_in::chosen_device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "stand-in GPU"};
  properties->uuid.bytes[3] = static_cast<char>(stand_in::visible_cards().at(device));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = 9;
  return attribute == cudaDevAttrComputeCapabilityMajor ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = std::stoull(stand_in::setting("STAND_IN_FREE_BYTES", "8000000000"));
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  const std::lock_guard lock(mutex());
  *memory = stand_in::is_told_to_fail("cudaMallocHost") ? nullptr : std::malloc(bytes);
  return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const std::lock_guard lock(mutex());
  stand_in::require_usable(stream);
  const auto copy = [=] { return std::memcpy(to, from, bytes) != nullptr; };
  stream == nullptr ? void(copy()) : void(stream->work.emplace_back(copy));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  const std::lock_guard lock(mutex());
  stand_in::current_card();
  *stream = new CUstream_st;
  stand_in::streams.insert(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(mutex());
  stand_in::move_streams_on();
  stand_in::require(stream->work.empty(),
                    "a stream's work has ended, or was aborted, before the stream goes");
  stand_in::streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  stand_in::current_card();
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(mutex());
  stand_in::require_usable(stream);
  event->happened = std::make_shared<bool>(stream == nullptr);
  if (stream != nullptr) stream->work.emplace_back([happened = event->happened] { return *happened = true; });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard lock(mutex());
  stand_in::move_streams_on();
  return *event->happened ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (stream == nullptr) {  // The next kernel runs as soon as this returns.
    while (cudaEventQuery(event) != cudaSuccess) std::this_thread::yield();
    return cudaSuccess;
  }
  const std::lock_guard lock(mutex());
  stand_in::require_usable(stream);
  stream->waits_for_kernels = true;
  stream->work.emplace_back([happened = event->happened] { return *happened; });
  return cudaSuccess;
}

// cudaStreamSynchronize and its kin are missing on purpose: a wait that cannot see a deadline does not link.
