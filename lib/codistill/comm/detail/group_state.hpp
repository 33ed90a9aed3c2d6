#pragma once

#include <memory>
#include <string>
#include <vector>

#include "codistill/comm/detail/control.hpp"
#include "codistill/comm/detail/transport.hpp"

namespace codistill::detail {

/// The life of a group, which all its handles share. Each restart begins a new generation with a new
/// transport.
class GroupState {
 public:
  /// `id` is the same on all members, and differs from that of their other groups.
  GroupState(std::shared_ptr<Control> control, std::string name, std::vector<int> members, Index id,
             bool may_use_nccl);
  ~GroupState();

  Control& control() const { return *control_; }
  int rank() const { return rank_; }
  const std::vector<int>& members() const { return members_; }
  Index generation() const { return generation_; }

  /// Throws if the group is shut down or aborted.
  Transport& usable_transport();
  Progress poll(Index generation, int ticket, bool hand_over);

  void shutdown();
  void restart();
  void abort(const std::string& reason);

 private:
  std::optional<std::string> abort_message() const;

  std::shared_ptr<Control> control_;
  std::string name_;
  std::vector<int> members_;
  int rank_;
  Index id_;
  bool may_use_nccl_;
  std::atomic<Index> generation_ = 0;
  std::shared_ptr<const AbortBoard::Notice> notice_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace codistill::detail
