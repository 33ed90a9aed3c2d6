#include "codistill/train/memory_check.hpp"

#include "codistill/core/device.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"

namespace codistill {
namespace {

/// Under `ulimit -v`, libraries crash when they cannot map their threads' stacks, their generated
/// code or their scratch memory. So this much address space stays theirs.
double address_space_left() {
  constexpr double kForLibraries = 192e6, kForEachThread = 24e6;
  return available_process_memory() - kForLibraries - kForEachThread * (Device::threads() - 1);
}

MemoryBudget::Amounts limits_of(const JobDevice& device, double node_share) {
  const double on_host = std::max(0.0, std::min(node_share, address_space_left()));
  return {.device = device.free_gpu_memory().value_or(on_host), .host = on_host};
}

}  // namespace

MemoryCheck::MemoryCheck(const Job& job, const JobDevice& device)
    : neighbours_(job.ranks_on_this_host()),
      node_share_(available_node_memory() / neighbours_),
      budget_(limits_of(device, node_share_)) {}

std::optional<Error> MemoryCheck::failure(const RunSetup& setup, int team) const {
  // Memory that ranks share takes more address space than its share.
  const double lacking = std::max(0.0, -address_space_left());
  if (budget_.fits() && lacking == 0) return std::nullopt;
  const MemoryBudget::Amounts needs = budget_.needed(), limits = budget_.limits();
  const bool is_on_host = Device::gpu() && needs.device <= limits.device;
  const double needed = is_on_host ? needs.host : needs.device;
  const double limit = is_on_host ? limits.host : limits.device;
  const std::string available = format_bytes(budget_.fits() ? std::max(0.0, needed - lacking) : limit);
  const std::string supply =
      Device::gpu() && !is_on_host
          ? fmt::format("GPU {} of node {} has {} free for it", Device::gpu()->number, host_name(), available)
      : needed > node_share_
          ? fmt::format("node {} has {} for each of its {}", host_name(), available,
                        counted(neighbours_, "rank"))
          : fmt::format("`ulimit -v` leaves it {} on node {}, beside the program and its libraries",
                        available, host_name());
  const Model& model = setup.models[team];
  return bad_input(
      "a model of {:.3g} parameters ({}) needs about {} of memory on each rank, but {}. Use a smaller model "
      "or --batch-size, --recompute, or fewer ranks on each node.",
      static_cast<double>(model.parameter_count()),
      architecture_of(setup.specs[team]).describe(setup.specs[team]), format_bytes(needed), supply);
}

double MemoryCheck::commit() {
  budget_.commit();
  const double taken = Device::gpu() ? budget_.needed().host : budget_.needed().device;
  return std::min(node_share_ - taken, address_space_left());
}

}  // namespace codistill
