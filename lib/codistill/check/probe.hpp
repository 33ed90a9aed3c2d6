#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codistill/comm/job.hpp"
#include "codistill/comm/job_device.hpp"
#include "codistill/core/on_device.hpp"

namespace codistill {

enum class Stage { environment, device, ranks, storage, speed };

/// What one rank found wrong; empty if nothing. A probe returns it instead of throwing, so that the other
/// ranks finish too and every rank that is affected can be named.
using Fault = std::string;

/// One test of `codistill check`. All ranks run it together.
struct Probe {
  Stage stage;
  std::string name;
  std::string expectation;
  std::function<Fault(const Group&)> run;
  std::string reason_to_skip;
};

std::vector<Probe> device_probes();
std::vector<Probe> group_probes(Job& job);
std::vector<Probe> training_probes(Job& job, TransportChoice transport);
/// Works in `scratch`, a folder that it makes and removes.
Probe storage_probe(Job& job, const std::string& scratch);

/// Names the first value that is further than `tolerance` from what it should be.
template <class T>
Fault compare(std::string_view what, const std::vector<T>& found, const std::vector<T>& expected,
              double tolerance = 0) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const auto difference = static_cast<double>(found.at(i) - expected[i]);
    if (difference >= -tolerance && difference <= tolerance) continue;
    const std::string where = expected.size() > 1 ? fmt::format(" at element {}", i) : "";
    return fmt::format("{} is {}{}, but should be {}", what, found[i], where, expected[i]);
  }
  return {};
}

inline Fault first_of(std::initializer_list<Fault> faults) {
  for (const Fault& fault : faults) {
    if (!fault.empty()) return fault;
  }
  return {};
}

/// Uniform in ±1, and the same on every rank that gives the same seed.
DeviceBuffer<float> random_floats(Index count, std::uint64_t seed);

}  // namespace codistill
