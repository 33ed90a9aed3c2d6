#include "codistill/checkpoint/snapshot.hpp"

namespace codistill {

Snapshot::Snapshot(const State& state, Seat seat) : counters_(state.counters.size()) {
  for (const State::Tensor& tensor : state.tensors) add_tensor(tensor, seat);
  for (const State::Counter& counter : state.counters) {
    if (seat.rank == 0) {
      pieces_.push_back({datasets_.size() + seat.team, {0, 1}, &counters_[counter_sources_.size()]});
    }
    counter_sources_.push_back(counter.value);
    for (int team = 0; team < seat.teams; ++team) {
      datasets_.push_back({dataset_name(counter, team), hdf5::Type::float64, {}});
    }
  }
}

void Snapshot::add_tensor(const State::Tensor& tensor, Seat seat) {
  const int copies = tensor.scope == State::Scope::run ? 1 : seat.teams;
  const std::size_t own_dataset = datasets_.size() + seat.team;
  for (int team = 0; team < copies; ++team) {
    datasets_.push_back({dataset_name(tensor, team), hdf5::Type::float32, tensor.shape});
  }
  const Range held{0, tensor.values.size()};
  const Range own = tensor.scope == State::Scope::shard ? held : held.share(seat.rank, seat.team_size);
  if (seat.team >= copies || own.count == 0) return;
  const auto& [source, copy] =
      tensors_.emplace_back(tensor.values.window(own), PinnedBuffer<float>(own.count));
  pieces_.push_back({own_dataset, {tensor.first + own.first, own.count}, copy.data()});
}

void Snapshot::capture() {
  for (const auto& [source, copy] : tensors_) copy.download(source);
  copied_.set();
  for (std::size_t i = 0; i < counters_.size(); ++i) counters_[i] = *counter_sources_[i];
}

}  // namespace codistill
