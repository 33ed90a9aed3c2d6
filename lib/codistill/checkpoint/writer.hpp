#pragma once

#include <functional>

#include "codistill/checkpoint/snapshot.hpp"
#include "codistill/comm/group.hpp"
#include "codistill/storage/hdf5_file.hpp"

namespace codistill {

struct CheckpointFile {
  std::string path;
  hdf5::Attributes attributes;
};

/// The first rank calls the functions, in this order. Each may throw.
struct CheckpointRequest {
  std::vector<const Snapshot*> snapshots;
  Index step = 0;
  /// On any rank, it makes all fail before anything is written.
  std::optional<Error> error = {};
  std::function<CheckpointFile()> choose_file;
  std::function<void()> before_rename = [] {};
  std::function<void()> after_rename = [] {};
};

/// All ranks of the group write their snapshots into one file, which gets its name only once it is on the
/// disk and has been read back. Returns its path. Failures are SharedErrors, and leave nothing behind.
std::string publish_checkpoint(const Group& group, const CheckpointRequest& request);

}  // namespace codistill
