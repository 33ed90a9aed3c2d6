#include "codistill/comm/detail/mailbox.hpp"

#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "codistill/comm/detail/mpi.hpp"

namespace codistill::detail {
namespace {

/// Small enough for MPI to send without the receiver's help.
struct Packet {
  Topic topic;
  Index first;
  Index second;
  std::array<char, 2000> text;
};
constexpr int kHeaderBytes = offsetof(Packet, text);

struct Letter {
  int to;
  int bytes;
  Packet packet;
  MPI_Request request = MPI_REQUEST_NULL;
};

}  // namespace

struct Mailbox::State {
  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  std::function<void()> on_post;
  std::mutex mutex;
  std::vector<int> last_tags;  ///< For each peer. The letters have tag 0.
  std::list<Letter> posted;
  std::list<Letter> under_way;
  Packet incoming{};
  MPI_Request listening = MPI_REQUEST_NULL;

  // Errors are ignored here and below: a peer that cannot be reached shows as a silent one.
  void listen() { MPI_Irecv(&incoming, sizeof(Packet), MPI_BYTE, MPI_ANY_SOURCE, 0, comm, &listening); }
};

Mailbox::Mailbox(std::function<void()> on_post) : state_(std::make_unique<State>()) {
  state_->on_post = std::move(on_post);
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &state_->comm), "MPI_Comm_dup");
  MPI_Comm_rank(state_->comm, &state_->rank);
  MPI_Comm_size(state_->comm, &state_->size);
  state_->last_tags.resize(state_->size);
  state_->listen();
}

Mailbox::~Mailbox() = default;

int Mailbox::rank() const { return state_->rank; }
int Mailbox::size() const { return state_->size; }

int Mailbox::communicator() const { return MPI_Comm_c2f(state_->comm); }

int Mailbox::take_tags(int peer, int count) {
  int* largest = nullptr;
  int is_known = 0;
  check_mpi(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest), &is_known),
            "MPI_Comm_get_attr");
  const std::lock_guard lock(state_->mutex);
  int& last = state_->last_tags.at(peer);
  if (last > *largest - count)
    throw Error(ExitCode::failed, "this MPI has tags for only {} groups and restarts.", *largest / count);
  return std::exchange(last, last + count) + 1;
}

void Mailbox::post(int to, const Message& message) {
  Letter letter{to, kHeaderBytes, {message.topic, message.first, message.second, {}}};
  letter.bytes += static_cast<int>(message.text.copy(letter.packet.text.data(), letter.packet.text.size()));
  {
    const std::lock_guard lock(state_->mutex);
    state_->posted.push_back(letter);
  }
  state_->on_post();
}

std::optional<Message> Mailbox::exchange() {
  State& state = *state_;
  std::list<Letter> fresh;
  {
    const std::lock_guard lock(state.mutex);
    fresh.swap(state.posted);
  }
  for (Letter& letter : fresh) {
    MPI_Isend(&letter.packet, letter.bytes, MPI_BYTE, letter.to, 0, state.comm, &letter.request);
  }
  state.under_way.splice(state.under_way.end(), fresh);
  state.under_way.remove_if([](Letter& letter) {
    int sent = 0;
    MPI_Test(&letter.request, &sent, MPI_STATUS_IGNORE);
    return sent != 0;
  });

  int arrived = 0;
  MPI_Status status{};
  if (MPI_Test(&state.listening, &arrived, &status) != MPI_SUCCESS || arrived == 0) return std::nullopt;
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  const Packet& packet = state.incoming;
  Message message{packet.topic, packet.first, packet.second,
                  std::string(packet.text.data(), std::max(0, bytes - kHeaderBytes)), status.MPI_SOURCE};
  state.listen();
  return message;
}

void Mailbox::close() {
  MPI_Cancel(&state_->listening);
  MPI_Wait(&state_->listening, MPI_STATUS_IGNORE);
  for (Letter& letter : state_->under_way) MPI_Request_free(&letter.request);
}

}  // namespace codistill::detail
