#pragma once

#include <memory>
#include <optional>

#include "codistill/core/console.hpp"
#include "codistill/run/interruptions.hpp"
#include "codistill/run/options/train_options.hpp"

namespace codistill {

class MirrorWorker;

/// --mirror. Every rank has one; rank 0's works on a thread. Without that option it does nothing.
class Mirror {
 public:
  /// Collective over the job. Brings the run folder up to the mirror's newest valid checkpoint, so that all
  /// that follows finds the run in --out.
  Mirror(const Group& world, FolderOptions options, double job_timeout, const Interruptions& interruptions);
  ~Mirror();

  /// Before any upload: the token of the run folder's lock. Another job's files are then never uploaded.
  void set_owner(const std::string& token) const;
  /// The run folder has changed. From any thread; it never waits.
  void request_upload() const;
  /// What a stop should allow for.
  double upload_seconds() const;

  /// Collective. The last upload of a finished run, whose failure is an error.
  void finish(const Group& training) const;
  /// Collective. The last upload of a run that will go on: it has little time, and its failure is a warning.
  void leave(const Group& training) const;

 private:
  void fetch_if_newer(const Group& world) const;
  /// Collective. The failure of rank 0's `task`, which is given up after `timeout`, or soon after a stop.
  std::optional<Error> run(const Group& group, const std::function<void()>& task, Seconds timeout) const;
  std::optional<Error> upload_all(const Group& training, Seconds timeout) const;
  Seconds timeout_at_a_stop() const;

  FolderOptions options_;
  double job_timeout_;
  Console console_;
  const Interruptions& interruptions_;
  std::shared_ptr<MirrorWorker> worker_;
};

}  // namespace codistill
