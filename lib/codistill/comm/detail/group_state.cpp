#include "codistill/comm/detail/group_state.hpp"

#include <algorithm>
#include <utility>

#include "codistill/comm/group.hpp"
#include "codistill/core/backend.hpp"

namespace codistill::detail {

GroupState::GroupState(std::shared_ptr<Control> control, std::string name, std::vector<int> members, Index id,
                       bool may_use_nccl)
    : control_(std::move(control)),
      name_(std::move(name)),
      members_(std::move(members)),
      rank_(static_cast<int>(std::ranges::find(members_, control_->rank()) - members_.begin())),
      id_(id),
      may_use_nccl_(may_use_nccl),
      notice_(control_->aborts().notice_for(id)) {
  restart();
}

GroupState::~GroupState() {
  shutdown();
  control_->aborts().forget(id_);
}

std::optional<std::string> GroupState::abort_message() const {
  if (notice_->generation < generation_) return std::nullopt;
  return fmt::format("the group \"{}\" was {}", name_, control_->aborts().reason_for(id_));
}

Transport& GroupState::usable_transport() {
  if (!transport_) {
    throw Error(ExitCode::failed, "the group \"{}\" is shut down: restart it before use.", name_);
  }
  if (const auto message = abort_message()) {
    transport_->abandon();
    throw GroupAborted(*message);
  }
  return *transport_;
}

Progress GroupState::poll(Index generation, int ticket, bool hand_over) {
  if (generation != generation_) {
    throw Error(ExitCode::failed, "the group \"{}\" was restarted before this operation had finished.",
                name_);
  }
  Transport& transport = usable_transport();
  const Progress progress = hand_over ? transport.hand_over(ticket) : transport.poll(ticket);
  if (progress != Progress::none) process_heartbeat().beat();
  return progress;
}

void GroupState::shutdown() {
  if (transport_ && notice_->generation >= generation_) transport_->abandon();
  transport_.reset();
}

void GroupState::restart() {
  if (!control_->is_open()) throw Error(ExitCode::failed, "the job of the group \"{}\" has ended.", name_);
  shutdown();
  ++generation_;
  const Waiting waiting(control_->activity(), "start a group");
  auto transport = make_mpi_transport(*control_, members_);
  const auto size = static_cast<int>(members_.size());
  if (backend::is_gpu()) transport = make_staged_transport(std::move(transport), rank_, size);
  if (may_use_nccl_ && control_->uses_nccl && size > 1) {
    transport = make_nccl_transport(std::move(transport),
                                    {*control_, rank_, size, [this] { return abort_message(); }});
  }
  transport_ = std::move(transport);
}

void GroupState::abort(const std::string& reason) {
  control_->aborts().announce(id_, generation_, members_,
                              fmt::format("aborted by rank {}: {}", control_->rank(), reason));
}

}  // namespace codistill::detail
