#pragma once

#include <atomic>
#include <cmath>
#include <future>
#include <optional>

#include "codistill/checkpoint/snapshot.hpp"
#include "codistill/core/threads.hpp"
#include "codistill/run/checkpoints/index.hpp"
#include "codistill/run/checkpoints/resume.hpp"
#include "codistill/run/records/records.hpp"

namespace codistill {

/// What a run saves. `validation` depends on the evaluation of a step, which may end long after the step.
struct RunState {
  State training;
  State validation;
  State best;  ///< The content of best.h5; empty without a validation set.
};

/// As in CheckpointHeader.
struct CheckpointMarks {
  bool is_final = false;
  bool has_high_loss = false;
  bool is_before_decay = false;
};

struct SaverOptions {
  CheckpointStore store;
  Index keep;
  Index steps_per_epoch;
  hdf5::Attributes attributes;     ///< Those that all checkpoints of the run share.
  double spare_memory = INFINITY;  ///< The bytes that this rank has left on the host.
  // Rank 0 calls these on the I/O thread, around each numbered checkpoint.
  std::function<void()> before_write = [] {};
  std::function<void()> after_write = [] {};
  /// Rank 0 calls it before each change to the folder, and it throws if that has become another job's.
  std::function<void()> require_owned = [] {};
};

/// Writes checkpoints on an I/O thread, while training goes on if there is memory for a copy of the state.
/// All training ranks ask for the same ones in the same order, though not at the same time. An `error` on any
/// rank makes that write fail with it. After a failed write, no other is tried.
class Saver {
 public:
  Saver(Job& job, const TeamGroups& groups, const RunState& state, const ResumePoint& resume_point,
        SaverOptions options);
  ~Saver();

  /// If so, each write returns only when it is done, and all ranks must ask for it after the same step,
  /// before the state changes.
  bool writes_in_foreground() const { return !has_copies_ || !job_.has_threads(); }

  /// Copies the training state, as soon as the previous checkpoint no longer needs the copy.
  void capture();
  /// Writes what was captured, with the validation state as it is now, and prunes.
  /// Only rank 0 needs to know its `marks`.
  void write_checkpoint(Index step, std::optional<Error> error, CheckpointMarks marks = {});
  void write_best(Index step, std::optional<Error> error);

  /// The error of a write that has ended. With `wait`, all have.
  std::optional<Error> failure(bool wait);
  /// Lets writes be tried again. All ranks call it, once all writes have ended.
  void forget_failure();

  double pause_seconds() const { return costs_.pause_seconds; }
  /// Only while nothing is being written.
  const CheckpointCosts& costs() const { return costs_; }
  const std::string& newest_path() const { return newest_path_; }
  /// On rank 0: "PATH (step N)" of the newest without a high loss, if there is one.
  std::optional<std::string> last_good();
  double longest_write_seconds() const { return longest_write_seconds_; }

 private:
  std::future<void> submit(std::function<void()> write);
  void collect(std::future<void>& write, bool wait);
  bool keep_copies();
  hdf5::Attributes attributes_at(Index step) const;
  void note_newest(const std::string& path, Index step);
  std::optional<CheckpointHeader> header_if_valid(const StoredCheckpoint& stored);
  void prune();

  Job& job_;
  SaverOptions options_;
  Group group_;
  std::set<std::string> damaged_;
  Snapshot training_, validation_, best_;
  bool has_copies_;
  std::future<void> checkpoint_write_, best_write_;
  std::optional<Error> failure_;
  CheckpointCosts costs_;
  std::atomic<double> longest_write_seconds_ = 0;

  // The I/O thread's.
  bool broken_ = false;
  std::string newest_path_;
  CheckpointIndex index_;  ///< So that pruning opens no file twice.
  WorkerThread io_;
};

}  // namespace codistill
