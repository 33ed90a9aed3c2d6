#pragma once

#include <optional>
#include <string>

#include "codistill/checkpoint/store.hpp"
#include "codistill/report/metrics_file.hpp"
#include "codistill/storage/folder_lock.hpp"
#include "codistill/train/context.hpp"

namespace codistill {

/// The folder of --out. All training ranks call its collective functions; the chief holds the lock and writes
/// the small files.
class RunFolder {
 public:
  /// Collective. A folder that exists is claimed now. A new one is made only by begin(), so that bad input
  /// leaves nothing behind.
  RunFolder(const Context& context, const Group& training);

  const CheckpointStore& checkpoints() const { return store_; }

  /// Collective. Makes the folder show a run that stands at `step`.
  void begin(Index step, const std::string& config, const std::string& run_id);

  /// Collective. The summary of a run that ended at `step` and was scored on this test set, if it is there,
  /// and best.h5 too where there must be one.
  std::optional<std::string> results_at(Index step, const std::string& test_fingerprint,
                                        bool with_best) const;
  /// Collective.
  void write_summary(const std::string& json) const;

  /// These two do nothing on other ranks than the chief.
  void append_metrics(const StepReport& report) const;
  void sync_metrics() const;

 private:
  void claim();
  void set_others_files_aside(const std::string& config, const std::string& run_id) const;
  void require_visible(const std::string& token) const;
  std::string file(const char* name) const { return path_ + "/" + name; }

  const Context& context_;
  Group group_;
  std::string path_;
  CheckpointStore store_;
  bool claimed_ = false;
  std::optional<FolderLock> lock_;
  std::optional<MetricsFile> metrics_;
};

}  // namespace codistill
