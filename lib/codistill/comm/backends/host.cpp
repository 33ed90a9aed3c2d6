#include "codistill/comm/detail/transport.hpp"
#include "codistill/core/error.hpp"

namespace codistill::detail {

std::optional<std::string> nccl_version() { return std::nullopt; }
void require_usable_nccl() {}
void launch_queued_nccl_calls() {}

std::unique_ptr<Transport> make_nccl_transport(std::unique_ptr<Transport> /*fallback*/,
                                               const GroupSite& /*site*/) {
  throw Error(ExitCode::failed, "internal error: this codistill is built without NCCL.");
}

}  // namespace codistill::detail
