#include "codistill/comm/group.hpp"

#include <array>

#include "codistill/comm/detail/group_state.hpp"

namespace codistill {
namespace {

using detail::Pattern;

constexpr std::array kPatternNames{"all-reduce", "broadcast", "reduce-scatter", "all-gather",
                                   "send",       "receive",   "barrier"};

void validate(const detail::Operation& operation, int size) {
  if (operation.peer < 0 || operation.peer >= size) {
    throw std::invalid_argument(fmt::format("a group of {} has no rank {}", size, operation.peer));
  }
  const bool in_blocks =
      operation.pattern == Pattern::reduce_scatter || operation.pattern == Pattern::all_gather;
  if (in_blocks && operation.count % size != 0) {
    throw std::invalid_argument(fmt::format("{} values do not make {} equal blocks", operation.count, size));
  }
  if (operation.reduction == Reduction::bit_xor && operation.element >= detail::Element::f32) {
    throw std::invalid_argument("bit_xor needs integers");
  }
}

}  // namespace

bool Request::test() {
  if (state_ && state_->poll(generation_, ticket_, false) == detail::Progress::done) state_.reset();
  return !state_;
}

void Request::wait() { wait_for(kForever); }

bool Request::wait_for(Seconds timeout) {
  return test() || state_->control().wait_until(label_, timeout, [this] { return test(); });
}

void Request::before_next_kernel() {
  const auto hand_over = [this] {
    const detail::Progress progress = state_->poll(generation_, ticket_, true);
    if (progress == detail::Progress::done) state_.reset();
    return progress >= detail::Progress::handed_over;
  };
  if (state_ && !hand_over()) state_->control().wait_until(label_, kForever, hand_over);
}

int Group::rank() const { return state_->rank(); }
int Group::size() const { return static_cast<int>(members().size()); }
const std::vector<int>& Group::members() const { return state_->members(); }
const std::string& Group::host(int member) const {
  return state_->control().hosts().at(members().at(member));
}
std::string Group::transport() const { return state_->usable_transport().name(); }

Group Group::during(const char* label) const {
  Group labelled = *this;
  labelled.label_ = label;
  return labelled;
}

Request Group::start(const detail::Operation& operation, std::shared_ptr<const void> owner) const {
  validate(operation, size());
  detail::Transport& transport = state_->usable_transport();

  Request request;
  if (size() == 1 && !is_message(operation)) return request;
  request.ticket_ = transport.start(operation, std::move(owner));
  request.generation_ = state_->generation();
  request.label_ = label_ != nullptr ? label_ : kPatternNames.at(static_cast<std::size_t>(operation.pattern));
  request.state_ = state_;
  return request;
}

void Group::shutdown() const { state_->shutdown(); }
void Group::restart() const { state_->restart(); }
void Group::abort(const std::string& reason) const { state_->abort(reason); }

void Group::with_communicator(const std::function<void(int)>& use) const {
  // Libraries wait by spinning and without serving the watchdog. After this barrier they will not wait long.
  barrier();
  const detail::Waiting waiting(state_->control().activity(),
                                label_ != nullptr ? label_ : "a library's call");
  use(state_->usable_transport().mpi_handle());
}

}  // namespace codistill
