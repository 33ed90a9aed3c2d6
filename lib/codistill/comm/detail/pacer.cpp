#include "codistill/comm/detail/pacer.hpp"

#include "codistill/comm/detail/mpi.hpp"

namespace codistill::detail {
namespace {

// With its header, a piece stays below the 64 KiB that Open MPI sends over TCP without asking the receiver.
constexpr Index kPieceBytes = 60 << 10;
constexpr int kPiecesUnderWay = 64;

Index piece_size(const Transfer& transfer) { return kPieceBytes / transfer.element_bytes; }
bool is_long(const Transfer& transfer) { return transfer.count > piece_size(transfer); }

/// The first of a long transfer is the receiver's word that it is ready.
Index requests_of(const Transfer& transfer) {
  return is_long(transfer) ? 1 + divide_up(transfer.count, piece_size(transfer)) : 1;
}

}  // namespace

void Pacer::enqueue(Transfer& transfer) { lane_of(transfer).waiting.push_back(&transfer); }

void Pacer::release(Transfer& transfer) {
  transfer.is_released = true;
  fill(lane_of(transfer));
}

bool Pacer::is_done(const Transfer& transfer) { return transfer.finished == requests_of(transfer); }

void Pacer::fill(Lane& lane) {
  while (!lane.waiting.empty() && lane.under_way < kPiecesUnderWay) {
    Transfer& next = *lane.waiting.front();
    const bool awaits_receiver = next.is_send && next.posted == 1 && next.finished == 0;
    if (!next.is_released || awaits_receiver) return;
    post_next(lane, next);
    if (next.posted == requests_of(next)) lane.waiting.erase(lane.waiting.begin());
  }
}

void Pacer::post_next(Lane& lane, Transfer& transfer) {
  const Index number = transfer.posted++ - (is_long(transfer) ? 1 : 0);
  const bool is_word = number < 0, is_incoming = transfer.is_send == is_word;
  const Range piece = is_word ? Range() : Range{0, transfer.count}.block(number, piece_size(transfer));
  std::byte* data = transfer.data + piece.first * transfer.element_bytes;
  const int count = static_cast<int>(piece.count), tag = transfer.tag + (is_word ? 1 : 0);
  MPI_Request request = MPI_REQUEST_NULL;
  if (is_incoming) {
    check_mpi(MPI_Irecv(data, count, transfer.type, transfer.peer, tag, comm_, &request), "MPI_Irecv");
  } else {
    check_mpi(MPI_Isend(data, count, transfer.type, transfer.peer, tag, comm_, &request), "MPI_Isend");
  }
  requests_.push_back(request);
  posted_.push_back({&lane, &transfer, is_incoming});
  ++lane.under_way;
}

bool Pacer::advance() {
  if (requests_.empty()) return false;
  int count = 0;
  finished_.resize(requests_.size());
  check_mpi(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, finished_.data(),
                         MPI_STATUSES_IGNORE),
            "a transfer");
  if (count == 0) return false;
  for (int i = 0; i < count; ++i) {
    const auto [lane, transfer, is_incoming] = posted_[finished_[i]];
    ++transfer->finished;
    --lane->under_way;
    if (is_incoming && is_long(*transfer)) on_arrival_(transfer->peer);
    fill(*lane);
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] == MPI_REQUEST_NULL) continue;
    requests_[kept] = requests_[i];
    posted_[kept++] = posted_[i];
  }
  requests_.resize(kept);
  posted_.resize(kept);
  return true;
}

void Pacer::abandon() {
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] == MPI_REQUEST_NULL) continue;
    if (posted_[i].is_incoming) MPI_Cancel(&requests_[i]);
    MPI_Request_free(&requests_[i]);
  }
  requests_.clear();
  posted_.clear();
  lanes_.clear();
}

}  // namespace codistill::detail
