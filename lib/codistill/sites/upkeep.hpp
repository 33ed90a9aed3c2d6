#pragma once

#include "codistill/sites/joint_model.hpp"
#include "codistill/sites/site.hpp"

namespace codistill {

/// Keeps the exchange from growing. Every so many rounds, one site publishes the joint model, for those who
/// come later. Each site then removes its updates up to the snapshot before that one. This has a thread of
/// its own, so no round waits for it. Only rank 0 has one.
class Upkeep {
 public:
  explicit Upkeep(const Site& site)
      : presence_(site.presence()),
        roster_(site.roster()),
        exchange_(site.another_exchange()),
        retrier_(std::make_shared<Retrier>(roster_.timeout)) {}

  /// Also logs who has left or returned, unless the round is one that the site catches up with.
  void after_round(JointModel& model, const std::map<int, Message>& updates, bool is_current);
  /// A snapshot, unless the last one is still on its way.
  void publish(JointModel& model);
  /// Returns a future that is ready once all before it is done too.
  std::future<void> prune(Index rounds_between_snapshots);
  Retrier& retrier() const { return *retrier_; }

 private:
  Presence& presence_;
  Roster roster_;
  std::set<int> away_;
  std::shared_ptr<Exchange> exchange_;
  std::shared_ptr<Retrier> retrier_;
  std::future<void> upload_;
  TransferThread thread_;
};

}  // namespace codistill
