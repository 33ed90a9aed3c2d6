#pragma once

#include <atomic>
#include <future>
#include <optional>

#include "codistill/checkpoint/snapshot.hpp"
#include "codistill/train/saving/mirror.hpp"
#include "codistill/train/saving/origin.hpp"

namespace codistill {

/// What a run saves. `judgement` depends on the scores of a step, which may come long after the step itself.
struct RunState {
  State training;
  State judgement;
  State best;  ///< The content of best.h5; empty without a validation set.
};

/// Writes checkpoints on the I/O thread while training goes on. All training ranks ask for the same ones in
/// the same order, though not at the same time. A `veto` on any rank makes that write fail with it. After a
/// failed write, no other is tried.
class Saver {
 public:
  Saver(const Context& context, const Plan& plan, const TeamGroups& groups, const RunFolder& folder,
        const Mirror& mirror, const RunState& state, const Origin& origin, hdf5::Attributes attributes);
  ~Saver();

  /// Copies the training state, as soon as the previous checkpoint no longer needs the copy.
  void capture();
  /// Writes what was captured, with the judgement as it is now, prunes, and tells the mirror.
  void write_checkpoint(Index step, std::optional<Error> veto);
  void write_best(Index step, std::optional<Error> veto);

  /// The error of a write that has ended. With `wait`, all have.
  std::optional<Error> failure(bool wait);

  /// Only while nothing is being written.
  const CheckpointCosts& costs() const { return costs_; }
  const std::string& newest_path() const { return newest_path_; }
  double longest_write_seconds() const { return longest_write_seconds_; }

 private:
  std::future<void> submit(std::optional<Error> veto, std::function<void()> write);
  void collect(std::future<void>& write, bool wait);
  hdf5::Attributes attributes_at(Index step) const;
  void note_newest(const std::string& path, Index step);
  void prune() const;

  const Context& context_;
  const RunFolder& folder_;
  const Mirror& mirror_;
  Index steps_per_epoch_;
  Group group_;
  hdf5::Attributes attributes_;
  std::set<std::string> damaged_;
  Snapshot training_, judgement_, best_;
  std::future<void> checkpoint_write_, best_write_;
  std::optional<Error> failure_;
  CheckpointCosts costs_;
  std::atomic<double> longest_write_seconds_ = 0;

  // The I/O thread's.
  bool broken_ = false;
  std::string newest_path_;
};

}  // namespace codistill
