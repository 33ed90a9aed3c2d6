#include "codistill/checkpoint/snapshot.hpp"

#include <cstring>

#include "codistill/core/device.hpp"
#include "codistill/core/host_access.hpp"

namespace codistill {
namespace {

Index aligned_bytes(ConstTypedSpan values) {
  return aligned_size(values.size(), values.dtype()) * size_of(values.dtype());
}

}  // namespace

const void* Snapshot::Piece::read(Range some, std::vector<float>& scratch) const {
  if (counter != nullptr) return counter;
  return read_on_host(values.subspan({some.first - elements.first, some.count}), memory, scratch).data();
}

Snapshot::Snapshot(const State& state, WriterRank writer) : counters_(state.counters.size()) {
  for (const State::Array& tensor : state.tensors) add_tensor(tensor, writer);
  for (const State::Counter& counter : state.counters) {
    const DatasetInfo dataset{dataset_name(counter, writer.team), hdf5::Type::float64, {}};
    if (writer.rank == 0) {
      datasets_.push_back(dataset);
      pieces_.push_back(
          {.dataset = dataset, .elements = {0, 1}, .counter = &counters_[counter_sources_.size()]});
    }
    counter_sources_.push_back(counter.value);
  }
}

void Snapshot::add_tensor(const State::Array& tensor, WriterRank writer) {
  if (tensor.scope == State::Scope::run && writer.team > 0) return;
  const DatasetInfo dataset{dataset_name(tensor, writer.team), hdf5::Type::float32, tensor.shape};
  if (writer.rank == 0) datasets_.push_back(dataset);

  const Range held{0, tensor.values.size()};
  const Range own = tensor.scope == State::Scope::shard ? held : held.share(writer.rank, writer.team_size);
  if (own.count == 0) return;
  pieces_.push_back(
      {dataset, {tensor.first + own.first, own.count}, tensor.values.subspan(own), tensor.memory});
}

Index Snapshot::copy_bytes() const {
  Index bytes = 0;
  for (const Piece& piece : pieces_) bytes += aligned_bytes(piece.values);
  return bytes;
}

void Snapshot::keep_a_copy() {
  memory_ = PinnedBuffer<std::uint8_t>(copy_bytes());
  std::uint8_t* next = memory_.data();
  for (Piece& piece : pieces_) {
    if (piece.counter != nullptr) continue;
    copies_.push_back({piece.values.bytes(), piece.memory, next});
    piece.values = {{next, piece.values.dtype()}, piece.values.size()};
    piece.memory = Memory::host;
    next += aligned_bytes(piece.values);
  }
}

void Snapshot::capture() {
  wait();  // A capture that was never written may still be on its way.
  // So may a download into state that lies on the host.
  if (std::ranges::count(copies_, Memory::host, &Copy::source_memory) > 0) Device::wait();
  for (const auto& [source, memory, target] : copies_) {
    memory == Memory::host ? void(std::memcpy(target, source.data(), source.size()))
                           : backend::download(target, source.data(), source.size());
  }
  copied_.set();
  for (std::size_t i = 0; i < counters_.size(); ++i) counters_[i] = *counter_sources_[i];
}

}  // namespace codistill
