#pragma once

#include <optional>
#include <string>

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/group.hpp"
#include "codistill/core/console.hpp"

// From what a user names, a checkpoint file or a run folder on any file system, to an open checkpoint.
namespace codistill {

/// Which checkpoint of a folder. A file is always itself.
enum class Pick { newest, best, best_or_newest };

/// Every checksum has been verified. In a folder, damaged files are skipped with a warning. The reader's
/// path() is the file's URL.
CheckpointReader open_checkpoint(const std::string& url, Pick pick, const Console& console);

/// Collective. Every rank gets the same checkpoint, even while a job prunes and replaces the folder's files.
CheckpointReader open_checkpoint(const Group& group, const std::string& url, Pick pick,
                                 const Console& console);

/// Collective. A file at a path that this rank can open: what is remote is fetched once for each node. Ranks
/// must synchronise between opening it and releasing it. A rank that has a copy already passes it as `own`.
LocalCopy copy_for_each_node(const Group& group, const std::string& url,
                             std::optional<LocalCopy> own = std::nullopt);

}  // namespace codistill
