#pragma once

#include <optional>
#include <string>

#include "codistill/comm/job.hpp"
#include "codistill/run/checkpoints/store.hpp"
#include "codistill/run/records/event_files.hpp"
#include "codistill/run/records/launches.hpp"
#include "codistill/storage/folder_lock.hpp"

namespace codistill {

/// The files and folders that make a run folder what it is, and that no command's output may replace.
std::vector<std::string> files_of_run(const std::string& folder);

/// The folder of --out. All training ranks call its collective functions; rank 0 holds the lock and writes
/// the small files.
class RunFolder {
 public:
  /// Collective. A folder that exists is claimed now. A new one is made only by begin(), so that bad input
  /// leaves nothing behind.
  RunFolder(const Job& job, const Group& training, const std::string& path);

  const CheckpointStore& checkpoints() const { return store_; }
  /// On rank 0, once the folder is claimed.
  std::string token() const { return lock_ ? lock_->token() : ""; }

  /// Collective. Makes the folder show a run that stands at `step`. A branch keeps its parent's records.
  void begin(Index step, const std::string& config, const std::string& run_id, bool starts_branch);

  /// Collective. The summary of a run that ended at `step` and was evaluated on this test set, if it is
  /// there, and best.h5 too where there must be one. Event files that such a run lacks are written.
  std::optional<std::string> results_at(Index step, const std::string& test_fingerprint,
                                        bool with_best) const;
  /// Collective.
  void write_summary(const std::string& json) const;

  // These four do nothing except on rank 0.
  /// Throws if the path no longer leads to the folder that was claimed. Every write by path comes after it.
  void require_owned() const;
  void append_metrics(const StepReport& report) const;
  void sync_metrics() const;
  void end_launch(Index step, Ending ending, const std::string& cause,
                  std::optional<Index> exit_code = {}) const;

 private:
  void claim();
  void set_others_files_aside(const std::string& config, const std::string& run_id) const;
  void keep_records_of_parent() const;
  void require_visible(const std::string& token) const;
  Launch this_launch(Index step) const;
  std::vector<MetricLine> read_metrics() const;
  void update_events(const std::function<void()>& update) const;
  std::string file(const char* name) const { return path_ + "/" + name; }

  const Job& job_;
  Console console_;
  Group group_;
  std::string path_;
  CheckpointStore store_;
  bool claimed_ = false;
  std::optional<FolderLock> lock_;
  std::optional<MetricsFile> metrics_;
  std::optional<LaunchLog> launches_;
  mutable std::optional<EventFiles> events_;  ///< Given up at its first failure.
};

}  // namespace codistill
