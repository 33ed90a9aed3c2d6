#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codistill/core/console.hpp"
#include "codistill/storage/hdf5_dataset.hpp"
#include "codistill/storage/location.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {

class CheckpointReader;

constexpr const char *kFinalAttribute = "final", *kHighLossAttribute = "high_loss",
                     *kBeforeDecayAttribute = "before_decay";

/// What tells one checkpoint from another.
struct CheckpointHeader {
  std::optional<Index> number;  ///< best.h5 has none.
  Index step = 0;
  Index epoch = 0;
  std::string run_id;
  Index checksum = 0;            ///< Of the metadata, and so of every dataset's checksum.
  bool is_final = false;         ///< A run finished with it.
  bool has_high_loss = false;    ///< A team's loss was far above its first, so the run may be diverging.
  bool is_before_decay = false;  ///< A lengthened run of --schedule wsd continues from it.

  /// Whether a run may go back to it. Going back changes a run's id, but not the part that names its branch.
  bool is_good_for(const std::string& run) const {
    return !has_high_loss && branch_of(run_id) == branch_of(run);
  }
  static std::string branch_of(const std::string& run) { return run.substr(0, run.find('-') + 1); }
};

CheckpointHeader header_of(const CheckpointReader& reader);

/// A damaged file's header is missing, and `damage` says why.
struct HeaderResult {
  std::optional<CheckpointHeader> header;
  std::string damage;
  hdf5::Attributes attributes;
};

/// It fetches the start of the file, and seldom more. Throws if the transfer fails, or the format is newer.
HeaderResult fetch_header(const Location& file);
/// The same, but a local file is opened where it is.
HeaderResult read_header(const Location& file);

/// Runs work on a checkpoint, and returns what is wrong with the file. Other failures are thrown.
std::optional<std::string> damage_in(const std::function<void()>& work);

struct StoredCheckpoint {
  Index number = 0;
  std::string path;  ///< Or URL.
  FileInfo info;
};

/// The status of what a user has named as a checkpoint or a run folder. Throws if it does not exist.
FileInfo require_checkpoints(const Location& location);

/// A run folder's folder of checkpoints; any other folder itself.
Location checkpoints_folder(const Location& folder);

/// Whatever is named like a checkpoint, valid or not, by rising number.
std::vector<StoredCheckpoint> numbered_in(const Location& folder);

/// What is wrong with a file, if anything. An empty text skips the file without a warning.
using FindDamage = std::function<std::optional<std::string>(const StoredCheckpoint&)>;

/// The search for the checkpoint to use: from the newest down, with a warning for each damaged one.
std::optional<StoredCheckpoint> newest_valid(const std::vector<StoredCheckpoint>& stored,
                                             const Console& console, const FindDamage& find_damage);

/// A file's header, or nothing if the file is not to count.
using HeaderOf = std::function<std::optional<CheckpointHeader>(const StoredCheckpoint&)>;

/// What pruning to `keep` would remove. A file counts, and can go, only if it has a header, still has the
/// name that it was written under, and is of the same run as the newest such file. Final ones stay, and so
/// does the newest without a high loss.
std::vector<StoredCheckpoint> surplus_among(const std::vector<StoredCheckpoint>& present, Index keep,
                                            const HeaderOf& header_of_file);

/// The folder of numbered checkpoints that a run writes to.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::string folder) : folder_(std::move(folder)) {}
  static CheckpointStore of_run(const std::string& run_folder) {
    return CheckpointStore(run_folder.substr(0, run_folder.find_last_not_of('/') + 1) + "/" +
                           kCheckpointsName);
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
