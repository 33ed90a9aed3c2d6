#include <algorithm>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "codistill/comm/backends/nccl_communicator.hpp"
#include "codistill/comm/detail/control.hpp"

namespace codistill::detail {
namespace {

constexpr Seconds kClosingTime{30};

/// One operation under way. Slots are used again, so that a training step creates no events.
struct Slot {
  enum State { idle, queued, launched };

  State state = idle;
  Operation operation{};
  std::shared_ptr<const void> owner;
  cuda::Event inputs_ready;
  cuda::Event finished;
};

/// NCCL deadlocks unless all ranks launch the operations of all communicators in one order. A call that is
/// still in progress has not launched, so every communicator of the process queues behind it here.
class LaunchQueue {
 public:
  /// Held around every NCCL call of the process: an abort must not meet another thread inside NCCL.
  std::mutex mutex;

  void add(NcclCommunicator& communicator, Slot& slot) {
    waiting_.push_back({&communicator, &slot});
    adder_ = std::this_thread::get_id();
  }

  /// Another thread might launch a send before the receive that is to be fused with it has been added.
  bool is_filled_by_this_thread() const { return adder_ == std::this_thread::get_id(); }

  void advance() {
    while (!waiting_.empty()) {
      NcclCommunicator& communicator = *waiting_.front().communicator;
      if (in_progress_ == 0) launch_next();
      if (!communicator.is_settled()) {
        if (!communicator.failure()) return;
        remove(communicator);  // Its own group reports that.
        continue;
      }
      for (; in_progress_ > 0; --in_progress_, waiting_.pop_front()) {
        waiting_.front().slot->finished.record(communicator.stream());
        waiting_.front().slot->state = Slot::launched;
      }
    }
  }

  void remove(const NcclCommunicator& communicator) {
    if (!waiting_.empty() && waiting_.front().communicator == &communicator) in_progress_ = 0;
    std::erase_if(waiting_, [&](const Entry& entry) { return entry.communicator == &communicator; });
  }

 private:
  struct Entry {
    NcclCommunicator* communicator;
    Slot* slot;
  };

  void launch_next() {
    NcclCommunicator& communicator = *waiting_.front().communicator;
    if (!communicator.is_settled()) return;
    batch_.clear();
    for (const Entry& entry : waiting_) {
      const bool joins = entry.communicator == &communicator && is_message(entry.slot->operation);
      if (!batch_.empty() && !(joins && is_message(batch_.front()))) break;
      entry.slot->inputs_ready.hold_back(communicator.stream());
      batch_.push_back(entry.slot->operation);
    }
    in_progress_ = batch_.size();
    communicator.launch(batch_);
  }

  std::deque<Entry> waiting_;
  std::thread::id adder_;
  std::size_t in_progress_ = 0;  ///< How many at the front NCCL has been given.
  std::vector<Operation> batch_;
};

LaunchQueue launches;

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
      connected = settle(kForever);
    }
    if (connected) return;
    const std::optional<Error> failure = communicator_ ? communicator_->failure() : std::nullopt;
    give_up();
    if (failure) throw Error(*failure);  // Otherwise the group was aborted, which its first use will say.
  }

  ~NcclTransport() override {
    try {
      const bool quiet = std::all_of(slots_.begin(), slots_.end(),
                                     [](const Slot& slot) { return slot.state == Slot::idle; });
      // During an exception the peers are not closing, and waiting for them would bury its message.
      if (!abandoned_ && quiet && std::uncaught_exceptions() == 0 &&
          locked([&] { return communicator_->is_settled(); })) {
        locked([&] { communicator_->start_closing(); });
        if (settle(kClosingTime)) locked([&] { communicator_->destroy(); });
      }
    } catch (const Error&) {
      // An abort frees it all the same.
    }
    abort_communicator();  // Unless it is gone by now.
  }

  std::string name() const override { return "nccl"; }
  int mpi_handle() const override { return fallback_->mpi_handle(); }
  void abandon() override { give_up(); }

  int start(const Operation& operation, std::shared_ptr<const void> owner) override {
    if (!NcclCommunicator::can_carry(operation)) return fallback_->start(operation, std::move(owner));
    const std::lock_guard lock(launches.mutex);
    auto slot =
        std::find_if(slots_.begin(), slots_.end(), [](const Slot& s) { return s.state == Slot::idle; });
    if (slot == slots_.end()) {
      slots_.emplace_back();
      slot = slots_.end() - 1;
    }
    slot->operation = operation;
    slot->owner = std::move(owner);
    slot->state = Slot::queued;
    slot->inputs_ready.record(cuda::kernel_stream());
    launches.add(*communicator_, *slot);
    // A send or receive is launched by the next test or wait, together with those that have followed it by
    // then.
    if (!is_message(operation)) launches.advance();
    return -1 - static_cast<int>(slot - slots_.begin());
  }

  Progress poll(int ticket) override {
    advance();
    if (ticket >= 0) return fallback_->poll(ticket);
    Slot& slot = slots_[-1 - ticket];
    if (!is_launched(slot) || !slot.finished.has_happened()) return Progress::none;
    slot.state = Slot::idle;
    slot.owner.reset();
    return Progress::done;
  }

  Progress hand_over(int ticket) override {
    if (ticket >= 0) return poll(ticket);
    advance();
    const Slot& slot = slots_[-1 - ticket];
    if (!is_launched(slot)) return Progress::none;
    slot.finished.hold_back(cuda::kernel_stream());
    return Progress::handed_over;
  }

 private:
  template <class Call>
  static auto locked(Call call) -> decltype(call()) {
    const std::lock_guard lock(launches.mutex);
    return call();
  }

  static bool is_launched(const Slot& slot) {
    return locked([&] { return slot.state == Slot::launched; });
  }

  void advance() {
    const std::lock_guard lock(launches.mutex);
    launches.advance();
    communicator_->is_settled();  // After a network error an operation just never ends: only this reveals it.
    if (communicator_->failure()) throw Error(*communicator_->failure());
  }

  /// False if the time ran out or the group was aborted.
  bool wait(Seconds timeout, const std::function<bool()>& done) const {
    bool is_done = false;
    site_.control.wait_until("start or end NCCL", timeout,
                             [&] { return (is_done = done()) || site_.is_aborted(); });
    return is_done;
  }

  bool settle(Seconds timeout) {
    const auto ended = [&] { return communicator_->is_settled() || communicator_->failure(); };
    return wait(timeout, [&] { return locked(ended); }) && !communicator_->failure();
  }

  void abort_communicator() {
    const std::lock_guard lock(launches.mutex);
    if (!communicator_) return;
    launches.remove(*communicator_);
    communicator_->abort();
  }

  void give_up() {
    abandoned_ = true;
    fallback_->abandon();
    abort_communicator();
  }

  std::unique_ptr<Transport> fallback_;
  GroupSite site_;
  std::deque<Slot> slots_;
  std::optional<NcclCommunicator> communicator_;
  bool abandoned_ = false;
};

}  // namespace

void launch_queued_nccl_calls() {
  const std::lock_guard lock(launches.mutex);
  try {
    if (launches.is_filled_by_this_thread()) launches.advance();
  } catch (const Error&) {
    // The group that it belongs to meets it again. This wait may be the one that reports it.
  }
}

std::unique_ptr<Transport> make_nccl_transport(std::unique_ptr<Transport> fallback, const GroupSite& site) {
  return std::make_unique<NcclTransport>(std::move(fallback), site);
}

}  // namespace codistill::detail
