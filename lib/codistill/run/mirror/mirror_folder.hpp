#pragma once

#include <atomic>
#include <map>

#include "codistill/core/console.hpp"
#include "codistill/run/checkpoints/index.hpp"
#include "codistill/storage/local_copy.hpp"

namespace codistill {

/// A run folder and its mirror, which has the same layout. One thread at a time uses it.
class MirrorFolder {
 public:
  MirrorFolder(const std::string& out, const std::string& url, Index keep);

  std::string url() const { return mirror_.run().url(); }

  /// Verifies the run folder's checkpoints from the newest down, and says whether one is valid.
  bool has_valid_checkpoint();

  enum class Holds { nothing, nothing_newer, something_newer };
  /// A mirror that holds another run is bad input.
  Holds survey();

  /// Brings the newest valid checkpoint of those that the survey found newer, with the run's records. If its
  /// loss was high, the last good one comes too.
  void fetch(const Console& console);

  /// Uploads what the mirror lacks, the newest first, and prunes it. It changes nothing in a mirror that
  /// holds another run or is ahead. Between two checkpoints it stops, and returns false, if it is `outdated`.
  bool update(const std::function<bool()>& outdated);

  /// Not during an update(), which then throws unless the run folder holds the lock with this token.
  void set_owner(std::string token) { owner_ = std::move(token); }

  // From any thread.
  void require_owned() const;
  double last_upload_seconds() const { return last_upload_seconds_; }

 private:
  void list_both();
  bool is_newer(const StoredCheckpoint& theirs);
  std::optional<StoredCheckpoint> fetch_newest(const std::function<bool(const StoredCheckpoint&)>& is_wanted,
                                               std::string& temporary, const Console& console);
  void fetch_earlier(const StoredCheckpoint& newest,
                     const std::function<bool(const CheckpointHeader&)>& is_it, const Console& console);
  void fetch_records() const;

  void require_not_ahead(const StoredCheckpoint& newest);
  void remove_leftovers() const;
  void upload_record(const std::string& name);
  void upload_best_weights();
  bool upload_checkpoints(const std::function<bool()>& outdated);
  bool upload(const std::string& name);
  void prune(Index newest_number);

  Index keep_;
  std::string owner_;
  CheckpointIndex own_, mirror_;
  std::map<std::string, FileInfo> uploaded_;  ///< The state in which a file that changes was last uploaded.
  std::atomic<double> last_upload_seconds_ = 0;
};

}  // namespace codistill
