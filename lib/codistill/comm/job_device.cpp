#include "codistill/comm/job_device.hpp"

#include <cstdlib>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/detail/control.hpp"
#include "codistill/comm/detail/transport.hpp"
#include "codistill/comm/gpu_placement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

JobDevice::JobDevice(Job& job, TransportChoice transport) : job_(job) {
  const auto nccl = detail::nccl_version();
  const bool with_nccl = nccl && transport != TransportChoice::mpi;
  Placement placement{job.rank(), 0, job.ranks_on_this_host()};
  for (int rank = 0; rank < job.rank(); ++rank) {
    placement.rank_on_node += job.host(rank) == job.host(job.rank()) ? 1 : 0;
  }
  job.begin_warm_up();
  run_collectively(job.world().during("start the device"), [&] {
    if (transport == TransportChoice::nccl && !nccl) {
      throw bad_input("--transport nccl needs GPUs, but this codistill is built for CPUs.");
    }
    device_.emplace(placement);
    if (with_nccl) detail::require_usable_nccl();
  });
  if (Device::gpu()) find_shared_gpus();

  if (with_nccl) prepare_nccl();
  job.control_->uses_nccl = with_nccl;
  job.control_->has_gpu = Device::gpu().has_value();
  job.end_warm_up();
  transport_description_ = fmt::format("{} ({})", job.transport(), with_nccl ? *nccl : Job::mpi_version());
}

void JobDevice::find_shared_gpus() {
  const auto uuids = all_gather_value(job_.world().during("start the device"), Device::gpu()->uuid);
  ranks_on_this_gpu_ = static_cast<int>(std::ranges::count(uuids, uuids[job_.rank()]));
  shared_gpus_ = shared_gpus(uuids);
}

// The user's own settings win.
void JobDevice::prepare_nccl() const {
  // Has the GPU start the kernels of several communicators in the order in which the host launched them.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  if (shared_gpus_.empty()) return;
  // NCCL refuses two ranks on one GPU, unless each looks like a host of its own.
  setenv("NCCL_HOSTID", fmt::format("rank{}", job_.rank()).c_str(), 0);
  setenv("NCCL_NET", "Socket", 0);
  if (job_.ranks_on_this_host() == job_.size()) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

std::optional<std::string> JobDevice::sharing_warning() const {
  if (shared_gpus_.empty()) return std::nullopt;
  const std::vector<int>& first = shared_gpus_.front();
  return fmt::format(
      "{} share a GPU on node {}{}. That is good for a test, but slow: start one rank for each GPU.",
      format_ranks(first), job_.host(first.front()),
      shared_gpus_.size() > 1
          ? fmt::format(", and so do others on {}", counted(std::ssize(shared_gpus_) - 1, "more GPU"))
          : "");
}

std::optional<double> JobDevice::free_gpu_memory() const {
  const auto bytes = backend::free_gpu_memory();
  return bytes ? std::optional(*bytes / ranks_on_this_gpu_) : std::nullopt;
}

}  // namespace codistill
