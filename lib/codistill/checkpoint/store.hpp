#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codistill/checkpoint/head.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {

struct StoredCheckpoint {
  Index number;
  std::string path;  ///< Or URL.
  FileInfo info;
};

/// The status of what a user has named as a checkpoint or a run folder. Throws if it does not exist.
FileInfo require_checkpoints(const Location& place);

/// A run folder's folder of checkpoints; any other folder itself.
Location checkpoints_folder(const Location& folder);

/// Whatever is named like a checkpoint, sound or not, by rising number.
std::vector<StoredCheckpoint> numbered_in(const Location& folder);

/// A file's head, or nothing if the file is not to count.
using HeadOf = std::function<std::optional<Head>(const StoredCheckpoint&)>;

/// What pruning to `keep` would remove. A file counts, and can go, only if it has a head, still has the name
/// that it was written under, and is of the same run as the newest such file.
std::vector<StoredCheckpoint> surplus_among(const std::vector<StoredCheckpoint>& present, Index keep,
                                            const HeadOf& head_of_file);

/// The folder of numbered checkpoints that a run writes to.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::string folder) : folder_(std::move(folder)) {}
  static CheckpointStore of_run(const std::string& run_folder) {
    return CheckpointStore(run_folder + "/" + kCheckpointsName);
  }

  const std::string& folder() const { return folder_; }
  std::string best_path() const { return folder_ + "/" + kBestName; }

  /// The number in a name like checkpoint-000007.h5.
  static std::optional<Index> number_of(std::string_view path);
  static std::string name_of(Index number);

  std::vector<StoredCheckpoint> list() const { return numbered_in(Location(folder_)); }
  /// One more than the highest number there.
  StoredCheckpoint next() const;

 private:
  std::string folder_;
};

}  // namespace codistill
