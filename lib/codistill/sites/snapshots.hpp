#pragma once

#include "codistill/sites/joint_model.hpp"
#include "codistill/sites/site.hpp"

namespace codistill {

/// Keeps the exchange from growing. Every so many rounds, one site publishes the joint model, for those who
/// come later. Each site then removes its updates up to the snapshot before that one. This has a thread of
/// its own, so no round waits for it. Only rank 0 has one.
class Snapshots {
 public:
  explicit Snapshots(const Site& site)
      : roster_(site.roster()),
        exchange_(site.another_exchange()),
        retrier_(std::make_shared<Retrier>(roster_.timeout)) {}

  /// Unless the last one is still on its way.
  void publish(JointModel& model);
  /// Returns a future that is ready once all before it is done too.
  std::future<void> prune(Index rounds_between_snapshots);
  Retrier& retrier() const { return *retrier_; }

 private:
  Roster roster_;
  std::shared_ptr<Exchange> exchange_;
  std::shared_ptr<Retrier> retrier_;
  std::future<void> upload_;
  TransferThread thread_;
};

}  // namespace codistill
