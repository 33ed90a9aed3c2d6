#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include "mock.hpp"

namespace mock {
namespace {

thread_local int chosen_device = -1;
std::string next_to_fail;

std::string own_rank() { return setting("OMPI_COMM_WORLD_RANK", "0"); }

std::vector<int> visible_cards() {
  std::vector<int> cards;
  if (const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream list(chosen);
    for (std::string card; std::getline(list, card, ',');) cards.push_back(std::stoi(card));
  } else {
    while (std::ssize(cards) < std::stoi(setting("MOCK_CUDA_GPUS", "16"))) {
      cards.push_back(static_cast<int>(cards.size()));
    }
  }
  return cards;
}

}  // namespace

thread_local cudaError_t last_error = cudaSuccess;

std::recursive_mutex& mutex() {
  static auto* const one = new std::recursive_mutex;  // The device's thread outlives main().
  return *one;
}

std::function<void(const std::string&)> on_broken_rule = [](const std::string& rule) {
  fmt::print(stderr, "mock: this rule was broken: {}\n", rule);
  std::_Exit(99);
};

void require(bool holds, const std::string& rule) {
  if (!holds) on_broken_rule(rule);
}

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

void trace(const std::string& line) {
  static const std::string path = setting("MOCK_CUDA_TRACE", "");
  if (path.empty()) return;
  const std::lock_guard lock(mutex());
  static std::ofstream file(path + "." + own_rank());
  file << line << '\n';
}

std::string alignment_of(std::initializer_list<const void*> addresses) {
  for (const void* address : addresses) {
    if (reinterpret_cast<std::uintptr_t>(address) % 16 != 0) return " unaligned";
  }
  return "";
}

void fail_next(const std::string& call) { next_to_fail = call; }

bool is_told_to_fail(const std::string& call) {
  if (call == next_to_fail) return !std::exchange(next_to_fail, "").empty();
  static std::map<std::string, int> calls;
  const std::string this_one = fmt::format("{} {} {}", call, own_rank(), ++calls[call]);
  if (this_one == setting("MOCK_CUDA_STOP", "")) std::raise(SIGSTOP);
  while (this_one == setting("MOCK_CUDA_HANG", "")) pause();
  return this_one == setting("MOCK_CUDA_FAIL", "");
}

int current_card() {
  require(chosen_device >= 0, "each thread chooses its device before it uses one");
  static const std::vector<int> cards = visible_cards();  // Every launch asks.
  return cards.at(chosen_device);
}

}  // namespace mock

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  if (error == cudaErrorLaunchOutOfResources) return "too many resources requested for launch";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the mock";
}

cudaError_t cudaGetLastError() { return std::exchange(mock::last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(mock::visible_cards().size());
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  mock::chosen_device = device;
  return device < std::ssize(mock::visible_cards()) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDevice(int* device) {
  *device = mock::chosen_device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "mock GPU"};
  properties->uuid.bytes[3] = static_cast<char>(mock::visible_cards().at(device));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = 9;
  return attribute == cudaDevAttrComputeCapabilityMajor ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  mock::trace("cudaMemGetInfo");
  *free = *total = std::stoull(mock::setting("MOCK_CUDA_FREE_BYTES", "8000000000"));
  return cudaSuccess;
}
