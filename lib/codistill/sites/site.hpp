#pragma once

#include "codistill/comm/group.hpp"
#include "codistill/run/interruptions.hpp"
#include "codistill/run/options/train_options.hpp"
#include "codistill/sites/collector.hpp"
#include "codistill/sites/presence.hpp"

namespace codistill {

/// The subject of every wait before training.
constexpr const char* kTheStart = "the start";

/// This job as one of several sites. Rank 0 alone uses the exchange, and the ranks wait for it together.
class Site {
 public:
  /// Why a wait has ended early. It is the same on all ranks.
  struct Interruption {
    std::optional<std::string> stopped_by = {};
    std::optional<Error> failure = {};

    explicit operator bool() const { return stopped_by || failure; }
  };

  /// Collective. Takes the site's name in the exchange. One that `is_resumed` must find a run there.
  Site(const Group& world, const TrainOptions& options, const Interruptions& interruptions, bool is_resumed);
  /// Says in the exchange that the job has ended.
  ~Site();

  const Roster& roster() const { return roster_; }

  /// Collective. Waits for a task of rank 0 without spinning, and says for whom. It gives up after
  /// --site-timeout, or when the job is told to stop. The retrier is the task's, if not the collector's.
  Interruption wait_for(const Group& group, std::future<void>& task, const std::string& subject,
                        Retrier* retrier = nullptr);
  /// The same before training, where there is nothing to save, so an interruption is a SharedError.
  void require(const Group& group, std::future<void>& task, const std::string& subject);

  // Only on rank 0.
  std::future<void> submit(const std::function<void(Collector&)>& task);
  std::future<void> start_collecting(Topic topic, const std::shared_ptr<Collected>& result);
  Presence& presence() const { return *presence_; }
  /// For a thread of the caller's own.
  std::shared_ptr<Exchange> another_exchange() const { return for_presence_->another(); }
  Exchange::Shared& shared() const { return for_presence_->shared(); }

 private:
  void announce_wait(const std::string& subject, const std::string& obstacle);
  Interruption count_vain_wait(const std::string& subject, const std::string& cause,
                               const std::string& obstacle) const;

  std::string out_, site_;
  Roster roster_;
  const Interruptions& interruptions_;
  std::shared_ptr<Collector> collector_;
  std::shared_ptr<Presence> presence_;
  std::shared_ptr<Exchange> for_presence_;
  std::optional<TransferThread> transfers_, heartbeats_;
  std::string announced_;
  Stopwatch since_announcement_;
};

}  // namespace codistill
