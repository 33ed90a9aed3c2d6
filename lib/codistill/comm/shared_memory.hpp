#pragma once

#include <memory>

#include "codistill/comm/group.hpp"

namespace codistill {

/// Collective. Zeroed host memory that every rank of the group has mapped; it is gone with the last of them,
/// however they end. Null on every rank where they span several nodes or the system will not share it.
std::shared_ptr<void> share_memory(const Group& group, Index bytes);

}  // namespace codistill
