#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>

#include "codistill/comm/detail/control.hpp"
#include "codistill/comm/detail/mpi.hpp"
#include "codistill/comm/detail/pacer.hpp"
#include "codistill/comm/detail/steps.hpp"
#include "codistill/comm/detail/transport.hpp"

namespace codistill::detail {
namespace {

// Collectives up to this size run on a copy, so that an abandoned one cannot write to a dead stack frame.
constexpr Index kStagedBytes = Index{16} << 10;
// Sends and collectives may be started in any order among each other, so each has two tags of its own.
constexpr int kTagsOfAGroup = 4;

MPI_Datatype mpi_type(Element element) {
  const std::array types{MPI_INT8_T,   MPI_INT16_T,  MPI_INT32_T,  MPI_INT64_T, MPI_UINT8_T,
                         MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T, MPI_FLOAT,   MPI_DOUBLE};
  return types.at(static_cast<std::size_t>(element));
}

MPI_Op mpi_reduction(Reduction reduction) {
  return std::array{MPI_SUM, MPI_MIN, MPI_MAX, MPI_BXOR}.at(static_cast<std::size_t>(reduction));
}

/// One operation under way. Slots are used again, so that a training step allocates nothing.
struct Slot {
  Operation operation{};
  bool busy = false;
  bool staged = false;
  std::vector<Step> steps;
  std::vector<Transfer> transfers;  ///< One for each step that is a message.
  std::size_t steps_begun = 0, transfers_begun = 0, transfers_done = 0;
  std::vector<std::byte> scratch;  ///< It begins with the copy of a staged buffer.
  std::shared_ptr<const void> owner;

  Index bytes() const { return operation.count * operation.element_bytes; }
  bool is_done() const { return steps_begun == steps.size() && transfers_done == transfers.size(); }

  /// Of a Step's position.
  std::byte* address(Index position) {
    const Index offset = position * operation.element_bytes;
    if (staged) return scratch.data() + offset;
    return offset < bytes() ? static_cast<std::byte*>(operation.data) + offset
                            : scratch.data() + (offset - bytes());
  }

  void compute(const Step& step) {
    constexpr Index kLargestCount = 1 << 30;
    for (const Range part : Range{0, step.values.count}.blocks(kLargestCount)) {
      std::byte *source = address(step.source + part.first),
                *target = address(step.values.first + part.first);
      if (step.kind == Step::copy) {
        std::memcpy(target, source, part.count * operation.element_bytes);
      } else {
        check_mpi(MPI_Reduce_local(source, target, static_cast<int>(part.count), mpi_type(operation.element),
                                   mpi_reduction(operation.reduction)),
                  "MPI_Reduce_local");
      }
    }
  }
};

class MpiTransport;
std::mutex living_mutex;
std::vector<MpiTransport*> living_transports;

/// All groups share the mailbox's communicator, and are told apart by tags. So making one sends nothing.
class MpiTransport final : public Transport {
 public:
  MpiTransport(Control& control, const std::vector<int>& members)
      : members_(members),
        rank_(static_cast<int>(std::ranges::find(members, control.rank()) - members.begin())),
        pacer_(MPI_Comm_f2c(control.mailbox().communicator()),
               [&control](int sender) { control.activity().has_sent_data[sender] = true; }) {
    for (const int member : members) tags_.push_back(control.mailbox().take_tags(member, kTagsOfAGroup));
    const std::lock_guard lock(living_mutex);
    living_transports.push_back(this);
  }

  ~MpiTransport() override {
    {
      const std::lock_guard lock(living_mutex);
      std::erase(living_transports, this);
    }
    abandon();
    if (own_comm_ != MPI_COMM_NULL) MPI_Comm_free(&own_comm_);
  }

  std::string name() const override { return "mpi"; }

  int mpi_handle() override {
    if (own_comm_ != MPI_COMM_NULL) return MPI_Comm_c2f(own_comm_);
    MPI_Group everyone = MPI_GROUP_NULL;
    MPI_Group chosen = MPI_GROUP_NULL;
    check_mpi(MPI_Comm_group(MPI_COMM_WORLD, &everyone), "MPI_Comm_group");
    check_mpi(MPI_Group_incl(everyone, size(), members_.data(), &chosen), "MPI_Group_incl");
    const int status = MPI_Comm_create_group(MPI_COMM_WORLD, chosen, 0, &own_comm_);
    MPI_Group_free(&chosen);
    MPI_Group_free(&everyone);
    check_mpi(status, "MPI_Comm_create_group");
    MPI_Comm_set_errhandler(own_comm_, MPI_ERRORS_RETURN);
    return MPI_Comm_c2f(own_comm_);
  }

  int start(const Operation& operation, std::shared_ptr<const void> owner) override {
    const std::lock_guard lock(mutex_);
    // Of the idle slots, prefer one that did the same before: its scratch has the right size.
    auto slot = std::ranges::find_if(
        slots_, [&](const Slot& s) { return !s.busy && s.operation.pattern == operation.pattern; });
    if (slot == slots_.end()) slot = slots_.emplace(slots_.end());
    slot->operation = operation;
    slot->owner = std::move(owner);
    prepare(*slot);
    slot->busy = true;
    remembering_failure([&] { begin_rounds(*slot); });
    if (failure_) throw Error(*failure_);
    return static_cast<int>(slot - slots_.begin());
  }

  Progress poll(int ticket) override {
    const std::lock_guard lock(mutex_);
    Slot& slot = slots_[ticket];
    if (!slot.is_done()) advance();
    if (failure_) throw Error(*failure_);
    if (!slot.is_done()) return std::exchange(has_moved_, false) ? Progress::some : Progress::none;
    if (slot.staged && slot.bytes() > 0) std::memcpy(slot.operation.data, slot.scratch.data(), slot.bytes());
    slot.busy = false;
    slot.owner.reset();
    return Progress::done;
  }

  /// Returns whether anything has moved.
  bool advance_in_background() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock && advance();
  }

  // MPI cannot cancel a send, so the buffers are parked for the rest of the process.
  void abandon() override {
    static std::mutex parking;
    static auto* const parked = new std::deque<Slot>();
    const std::scoped_lock lock(mutex_, parking);
    pacer_.abandon();
    for (Slot& slot : slots_) {
      if (slot.busy) parked->push_back(std::move(slot));
    }
    slots_.clear();
  }

 private:
  int size() const { return static_cast<int>(members_.size()); }

  void prepare(Slot& slot) {
    const Operation& operation = slot.operation;
    slot.staged = slot.bytes() <= kStagedBytes &&
                  (operation.pattern == Pattern::all_reduce || operation.pattern == Pattern::broadcast);
    const Index scratch =
        plan_steps(operation, rank_, size(), slot.steps) + (slot.staged ? operation.count : 0);
    slot.scratch.resize(std::max<std::size_t>(slot.scratch.size(), scratch * operation.element_bytes));
    if (slot.staged && slot.bytes() > 0) std::memcpy(slot.scratch.data(), operation.data, slot.bytes());
    slot.steps_begun = slot.transfers_begun = slot.transfers_done = 0;
    slot.transfers.clear();
    for (const Step& step : slot.steps) {
      if (!step.is_message()) continue;
      slot.transfers.push_back({.is_send = step.kind == Step::send,
                                .peer = members_[step.peer],
                                .tag = tags_[step.peer] + (is_message(operation) ? 0 : 2),
                                .data = slot.address(step.values.first),
                                .count = step.values.count,
                                .type = mpi_type(operation.element),
                                .element_bytes = operation.element_bytes});
    }
    // Those of later rounds too, so that no later operation's messages overtake them.
    for (Transfer& transfer : slot.transfers) pacer_.enqueue(transfer);
  }

  void begin_rounds(Slot& slot) {
    while (slot.transfers_done < slot.transfers_begun && Pacer::is_done(slot.transfers[slot.transfers_done]))
      ++slot.transfers_done;
    while (slot.transfers_done == slot.transfers_begun && slot.steps_begun < slot.steps.size()) {
      const int round = slot.steps[slot.steps_begun].round;
      for (; slot.steps_begun < slot.steps.size() && slot.steps[slot.steps_begun].round == round;
           ++slot.steps_begun) {
        const Step& step = slot.steps[slot.steps_begun];
        step.is_message() ? pacer_.release(slot.transfers[slot.transfers_begun++]) : slot.compute(step);
      }
    }
  }

  bool advance() {
    bool has_moved = false;
    remembering_failure([&] {
      has_moved = pacer_.advance();
      for (Slot& slot : slots_) {
        if (has_moved && slot.busy) begin_rounds(slot);
      }
    });
    has_moved_ = has_moved_ || has_moved;
    return has_moved;
  }

  /// The background thread may be the one that meets a failure, so it is kept for the group's user.
  template <class Work>
  void remembering_failure(Work work) {
    if (failure_) return;
    try {
      work();
    } catch (const Error& error) {
      failure_ = error;
    }
  }

  std::vector<int> members_;
  int rank_;
  std::vector<int> tags_;  ///< The first for each member.
  MPI_Comm own_comm_ = MPI_COMM_NULL;
  std::mutex mutex_;  ///< For all below.
  Pacer pacer_;
  std::deque<Slot> slots_;
  bool has_moved_ = false;  ///< Since the last poll.
  std::optional<Error> failure_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(Control& control, const std::vector<int>& members) {
  return std::make_unique<MpiTransport>(control, members);
}

void advance_mpi_transports() {
  // MPI reads one piece in a call, and may need several calls for it.
  constexpr int kIdleTurns = 4;
  constexpr double kLongestSeconds = 0.005;
  const Stopwatch busy;
  for (int turns_left = 1; turns_left > 0 && busy.seconds() < kLongestSeconds; --turns_left) {
    const std::lock_guard lock(living_mutex);
    for (MpiTransport* transport : living_transports) {
      if (transport->advance_in_background()) turns_left = 1 + kIdleTurns;
    }
  }
}

}  // namespace codistill::detail
