#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

class CheckpointReader;

struct StoredCheckpoint {
  Index number;
  std::string path;
};

/// A folder of numbered checkpoints.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::string folder) : folder_(std::move(folder)) {}
  static CheckpointStore of_run(const std::string& run_folder) {
    return CheckpointStore(run_folder + "/checkpoints");
  }

  const std::string& folder() const { return folder_; }
  std::string best_path() const { return folder_ + "/best.h5"; }

  /// The number in a name like checkpoint-000007.h5.
  static std::optional<Index> number_of(std::string_view path);

  /// Whatever is named like a checkpoint, sound or not, by rising number.
  std::vector<StoredCheckpoint> list() const;
  /// One more than the highest number there.
  StoredCheckpoint next() const;

  /// What pruning to `keep` would remove. A file counts, and can go, only if its metadata is sound, it still
  /// has the name that it was written under, it is of the same run as the newest such file, and `counts`
  /// agrees.
  std::vector<StoredCheckpoint> surplus(Index keep,
                                        const std::function<bool(const CheckpointReader&)>& counts) const;

 private:
  std::string path_of(Index number) const;

  std::string folder_;
};

}  // namespace codistill
