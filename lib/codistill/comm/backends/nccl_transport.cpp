#include <algorithm>
#include <exception>
#include <mutex>
#include <utility>

#include "codistill/comm/backends/nccl_launch_queue.hpp"
#include "codistill/comm/detail/control.hpp"
#include "codistill/comm/group.hpp"

namespace codistill::detail {
namespace {

constexpr Seconds kClosingTime{30};

class NcclTransport;

/// Held around every NCCL call of the process, since an abort must not run while another thread is inside
/// NCCL. It also guards the queue, the list and every slot.
std::mutex nccl_mutex;
LaunchQueue launches;
std::vector<NcclTransport*> connected_transports;

template <class Call>
auto locked(Call call) -> decltype(call()) {
  const std::lock_guard lock(nccl_mutex);
  return call();
}

/// GPU memory goes through NCCL, on a stream of the group's own. All else goes to the fallback, whose tickets
/// it keeps; its own are negative.
class NcclTransport final : public Transport {
 public:
  NcclTransport(std::unique_ptr<Transport> fallback, GroupSite site)
      : fallback_(std::move(fallback)), site_(std::move(site)) {
    ncclUniqueId id = site_.rank == 0 ? locked([] { return NcclCommunicator::make_id(); }) : ncclUniqueId{};
    const int ticket = fallback_->start({Pattern::broadcast, &id, sizeof(id)}, nullptr);
    bool connected = wait(kForever, [&] { return fallback_->poll(ticket) == Progress::done; });
    if (connected) {
      locked([&] { communicator_.emplace(id, site_.rank, site_.size); });
      connected = flush(kForever);
    }
    if (connected) {
      locked([&] { connected_transports.push_back(this); });
      cuda::while_waiting = watch_device_wait;
      return;
    }
    const std::optional<Error> failure = communicator_ ? communicator_->failure() : std::nullopt;
    give_up();
    if (failure) throw Error(*failure);  // Otherwise the group was aborted, which its first use will say.
  }

  ~NcclTransport() override {
    locked([&] { std::erase(connected_transports, this); });
    try {
      // During an exception the peers are not closing, and waiting for them would bury its message.
      if (!abandoned_ && std::uncaught_exceptions() == 0 &&
          locked([&] { return !is_busy() && communicator_->is_idle(); })) {
        locked([&] { communicator_->start_closing(); });
        if (flush(kClosingTime)) locked([&] { communicator_->destroy(); });
      }
    } catch (const Error&) {
      // An abort frees it all the same.
    }
    locked([&] { abort_communicator(); });  // Unless it is gone by now.
  }

  std::string name() const override { return "nccl"; }
  int mpi_handle() override { return fallback_->mpi_handle(); }
  void abandon() override { give_up(); }

  int start(const Operation& operation, std::shared_ptr<const void> owner) override {
    if (!NcclCommunicator::can_carry(operation)) return fallback_->start(operation, std::move(owner));
    const std::lock_guard lock(nccl_mutex);
    auto slot =
        std::ranges::find_if(slots_, [](const NcclSlot& each) { return each.state == NcclSlot::idle; });
    if (slot == slots_.end()) {
      slots_.emplace_back();
      slot = slots_.end() - 1;
    }
    slot->operation = operation;
    slot->owner = std::move(owner);
    slot->state = NcclSlot::queued;
    slot->inputs_ready.record(cuda::kernel_stream());
    launches.add(*communicator_, *slot);
    // A send or receive is launched by the next test or wait, together with those that have followed it by
    // then.
    if (!is_message(operation)) launches.advance();
    return -1 - static_cast<int>(slot - slots_.begin());
  }

  Progress poll(int ticket) override {
    std::shared_ptr<const void> owner;  // Freeing it waits for the GPU, so it outlives the lock.
    std::unique_lock lock(nccl_mutex);
    advance();
    if (ticket >= 0) {
      lock.unlock();
      return fallback_->poll(ticket);
    }
    NcclSlot& slot = slots_[-1 - ticket];
    if (slot.state == NcclSlot::queued || !slot.finished.has_happened()) return Progress::none;
    slot.state = NcclSlot::idle;
    owner = std::move(slot.owner);
    return Progress::done;
  }

  Progress hand_over(int ticket) override {
    if (ticket >= 0) return poll(ticket);
    const std::lock_guard lock(nccl_mutex);
    advance();
    NcclSlot& slot = slots_[-1 - ticket];
    if (slot.state == NcclSlot::queued) return Progress::none;
    slot.awaited.record(cuda::kernel_stream());
    slot.finished.hold_back(cuda::kernel_stream());
    slot.state = NcclSlot::handed_over;
    return Progress::handed_over;
  }

 private:
  /// While a transfer holds the kernels back, a wait for them is a wait for the peers. The watchdog must know
  /// that, or it would blame this rank.
  static void watch_device_wait(const cuda::Event& event) {
    const auto waiting_for_peers = [&]() -> Control* {
      const std::lock_guard lock(nccl_mutex);
      throw_any_failure();
      for (NcclTransport* transport : connected_transports) transport->throw_if_kernels_lack_input();
      if (event.has_happened()) return nullptr;
      for (const NcclTransport* transport : connected_transports) {
        if (transport->holds_kernels_back()) return &transport->site_.control;
      }
      return nullptr;
    };
    if (Control* control = waiting_for_peers()) {
      control->wait_until("a transfer between GPUs", kForever, [&] { return !waiting_for_peers(); });
    }
  }

  // The functions from here to abort_communicator() need the lock.

  /// After a network error an operation just never ends: only asking its communicator reveals it.
  static void throw_any_failure() {
    for (NcclTransport* transport : connected_transports) {
      if (transport->communicator_->exists() && transport->is_busy()) transport->throw_own_failure();
    }
  }

  void advance() {
    launches.advance();
    throw_own_failure();
    throw_any_failure();
  }

  /// Unwinding frees GPU memory, which waits for every kernel, and NCCL's spin until they are aborted. Those
  /// of the other groups may be waiting for the same lost peer.
  void throw_own_failure() {
    if (communicator_->is_idle() || !communicator_->failure()) return;
    const Error failure = *communicator_->failure();
    if (communicator_->exists()) {
      ncclGroupStart();  // One abort alone could wait for the kernels of the next.
      for (NcclTransport* transport : connected_transports) {
        if (transport == this || transport->is_busy()) transport->abort_communicator(failure);
      }
      ncclGroupEnd();
    }
    throw Error(failure);
  }

  /// A transfer that was handed over and then aborted leaves the kernels behind it with incomplete input.
  void throw_if_kernels_lack_input() {
    if (!any_slot([](const NcclSlot& slot) { return slot.state == NcclSlot::handed_over; })) return;
    if (const auto message = site_.abort_message()) {
      abort_communicator(GroupAborted(*message));
      throw GroupAborted(*message);
    }
    throw_own_failure();
  }

  bool holds_kernels_back() const {
    return any_slot([](const NcclSlot& slot) {
      return slot.state == NcclSlot::handed_over && slot.awaited.has_happened() &&
             !slot.finished.has_happened();
    });
  }

  bool is_busy() const {
    return any_slot([](const NcclSlot& slot) { return slot.state != NcclSlot::idle; });
  }

  bool any_slot(bool (*holds)(const NcclSlot&)) const { return std::ranges::any_of(slots_, holds); }

  void abort_communicator(const std::optional<Error>& reason = std::nullopt) {
    if (!communicator_) return;
    launches.remove(*communicator_);
    communicator_->abort(reason);
  }

  /// False if the time ran out or the group was aborted.
  bool wait(Seconds timeout, const std::function<bool()>& done) const {
    bool is_done = false;
    site_.control.wait_until("start or end NCCL", timeout,
                             [&] { return (is_done = done()) || site_.abort_message(); });
    return is_done;
  }

  bool flush(Seconds timeout) {
    const auto ended = [&] { return communicator_->is_idle() || communicator_->failure(); };
    return wait(timeout, [&] { return locked(ended); }) && !communicator_->failure();
  }

  void give_up() {
    abandoned_ = true;
    fallback_->abandon();
    locked([&] { abort_communicator(); });
  }

  std::unique_ptr<Transport> fallback_;
  GroupSite site_;
  std::deque<NcclSlot> slots_;
  std::optional<NcclCommunicator> communicator_;
  bool abandoned_ = false;
};

}  // namespace

void launch_queued_nccl_calls() {
  const std::lock_guard lock(nccl_mutex);
  try {
    if (launches.is_filled_by_this_thread()) launches.advance();
  } catch (const Error&) {
    // The group that it belongs to will report it again. This wait may be the one that reports it.
  }
}

std::unique_ptr<Transport> make_nccl_transport(std::unique_ptr<Transport> fallback, const GroupSite& site) {
  return std::make_unique<NcclTransport>(std::move(fallback), site);
}

}  // namespace codistill::detail
