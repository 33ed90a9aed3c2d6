#pragma once

#include <memory>
#include <optional>

#include "codistill/train/context.hpp"
#include "codistill/train/interruptions.hpp"

namespace codistill {

class MirrorWorker;

/// --mirror. Every rank has one, and the chief's works on a thread of its own. Without that option it does
/// nothing.
class Mirror {
 public:
  /// Collective over the job. Brings the run folder up to the mirror's newest sound checkpoint, so that all
  /// that follows finds the run in --out.
  Mirror(const Context& context, const Interruptions& interruptions);
  ~Mirror();

  /// The run folder has changed. From any thread; it never waits.
  void offer() const;
  /// Call it between steps.
  void attend() const;
  /// What a stop should allow for.
  double upload_seconds() const;

  /// Collective. The last upload of a finished run, whose failure is an error.
  void finish(const Group& training) const;
  /// Collective. The last upload of a run that will go on: it has little time, and its failure is a warning.
  void leave(const Group& training) const;

 private:
  void fetch_if_newer(const Group& world) const;
  /// Collective. The failure of the chief's `task`, which is given up after `patience`, or soon after a stop.
  std::optional<Error> run(const Group& group, const std::function<void()>& task, Seconds patience) const;
  std::optional<Error> upload_all(const Group& training, Seconds patience) const;
  Seconds patience_at_a_stop() const;

  const Context& context_;
  const Interruptions& interruptions_;
  std::shared_ptr<MirrorWorker> worker_;
};

}  // namespace codistill
