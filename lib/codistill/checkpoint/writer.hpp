#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codistill/checkpoint/snapshot.hpp"
#include "codistill/comm/group.hpp"

namespace codistill {

/// Writes the snapshots of all ranks of the group as one file, which appears under `path` only when it is on
/// the disk and has been read back. A failure is a SharedError, and leaves nothing behind. Only the first
/// rank's attributes count, and only it calls `before_rename`, which may throw.
void publish_checkpoint(
    const Group& group, const std::string& path, hdf5::Attributes attributes,
    const std::vector<const Snapshot*>& snapshots, const std::function<void()>& before_rename = [] {});

}  // namespace codistill
