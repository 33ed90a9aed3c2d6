#include "codistill/train/memory_check.hpp"

#include "codistill/core/device.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"

namespace codistill {
namespace {

/// Under `ulimit -v`, libraries crash when they cannot map their threads' stacks, their generated
/// code or their scratch memory. So this much address space stays theirs.
double address_space_for_libraries(double needed) {
  constexpr double kLeast = 64e6, kForLargeModels = 128e6, kForEachThread = 24e6;
  return kLeast + std::min(needed, kForLargeModels) + kForEachThread * (Device::threads() - 1);
}

MemoryBudget::Amounts limits_of(const JobDevice& device, double on_host) {
  return {.device = device.free_gpu_memory().value_or(on_host), .host = on_host};
}

double needed_on_host(const MemoryBudget& budget) {
  return Device::gpu() ? budget.needed().host : budget.needed().device;
}

double address_space_left(const MemoryBudget& budget) {
  return available_process_memory() - address_space_for_libraries(needed_on_host(budget));
}

}  // namespace

MemoryCheck::MemoryCheck(const Job& job, const JobDevice& device)
    : neighbours_(job.ranks_on_this_host()),
      node_share_(available_node_memory() / neighbours_),
      address_space_(available_process_memory()),
      budget_(
          limits_of(device, std::clamp(address_space_ - address_space_for_libraries(0), 0.0, node_share_))) {}

std::optional<MemoryCheck::Shortage> MemoryCheck::shortage() const {
  const MemoryBudget::Amounts needs = budget_.needed(), limits = budget_.limits();
  if (Device::gpu() && needs.device > limits.device) {
    return Shortage{needs.device, fmt::format("GPU {} of node {} has {} free for it", Device::gpu()->number,
                                              host_name(), format_bytes(limits.device))};
  }
  // Memory that ranks share takes more address space than its share, so that can run out though the budget
  // fits.
  const double lacking = std::max(0.0, -address_space_left(budget_));
  if (budget_.fits() && lacking == 0) return std::nullopt;
  const double needed = Device::gpu() ? std::max(needs.host, lacking) : needs.device;
  const double limit = Device::gpu() ? limits.host : std::min(limits.host, limits.device);
  const std::string available = format_bytes(
      budget_.fits() ? std::max(0.0, needed - lacking)
                     : std::clamp(address_space_ - address_space_for_libraries(needed), 0.0, limit));
  if (needed > node_share_)
    return Shortage{needed, fmt::format("node {} has {} for each of its {}", host_name(), available,
                                        counted(neighbours_, "rank"))};
  return Shortage{needed,
                  fmt::format("`ulimit -v` leaves it {} on node {}, beside the program and its libraries",
                              available, host_name())};
}

std::optional<Error> MemoryCheck::failure(const RunSetup& setup, int team) const {
  const std::optional<Shortage> found = shortage();
  if (!found) return std::nullopt;
  const Model& model = setup.models[team];
  const TrainOptions& options = setup.teams[team];
  const char* others = !setup.teachers.saved().empty()       ? " with its teachers"
                       : options.distill == Distill::weights ? " with its peers"
                                                             : "";
  return bad_input(
      "a model of {:.3g} parameters ({}){} needs about {} of memory on each rank, but {}. Use a smaller "
      "model or --batch-size, --accumulate, {}or fewer ranks on each node.",
      static_cast<double>(model.parameter_count()),
      architecture_of(setup.specs[team]).describe(setup.specs[team]), others, format_bytes(found->needed),
      found->supply, options.recompute ? "" : "--recompute, ");
}

double MemoryCheck::commit() {
  budget_.commit();
  return std::min(node_share_ - needed_on_host(budget_), address_space_left(budget_));
}

}  // namespace codistill
