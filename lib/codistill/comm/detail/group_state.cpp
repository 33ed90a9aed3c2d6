#include "codistill/comm/detail/group_state.hpp"

#include <algorithm>
#include <utility>

#include "codistill/comm/group.hpp"

namespace codistill::detail {

GroupState::GroupState(std::shared_ptr<Control> control, std::string name, std::vector<int> members, Index id)
    : control_(std::move(control)),
      name_(std::move(name)),
      members_(std::move(members)),
      rank_(
          static_cast<int>(std::find(members_.begin(), members_.end(), control_->rank()) - members_.begin())),
      id_(id),
      notice_(control_->aborts().notice_for(id)) {
  restart();
}

GroupState::~GroupState() {
  shutdown();
  control_->aborts().forget(id_);
}

Transport& GroupState::usable_transport() {
  if (!transport_)
    throw Error(ExitCode::failed, "the group \"{}\" is shut down: restart it before use.", name_);
  if (notice_->generation >= generation_) {
    transport_->abandon();
    throw GroupAborted(fmt::format("the group \"{}\" was {}", name_, control_->aborts().reason_for(id_)));
  }
  return *transport_;
}

bool GroupState::poll(Index generation, int ticket) {
  if (generation != generation_) {
    throw Error(ExitCode::failed, "the group \"{}\" was restarted before this operation had finished.",
                name_);
  }
  const Progress progress = usable_transport().poll(ticket);
  if (progress != Progress::none) control_->activity().pulse.beat();
  return progress == Progress::done;
}

void GroupState::shutdown() {
  if (transport_ && notice_->generation >= generation_) transport_->abandon();
  transport_.reset();
}

void GroupState::restart() {
  if (!control_->is_open()) throw Error(ExitCode::failed, "the job of the group \"{}\" has ended.", name_);
  shutdown();
  ++generation_;
  constexpr Index kLargestPortableTag = 32767;
  const Waiting waiting(control_->activity(), "start a group");
  transport_ = make_mpi_transport(members_, static_cast<int>(id_ % kLargestPortableTag));
}

void GroupState::abort(const std::string& reason) {
  control_->aborts().announce(id_, generation_, members_,
                              fmt::format("aborted by rank {}: {}", control_->rank(), reason));
}

}  // namespace codistill::detail
