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
  tensors_.push_back(
      {tensor.values.window(own),
       backend::is_gpu() ? DeviceBuffer<float>("checkpoint", own.count) : DeviceBuffer<float>(),
       PinnedBuffer<float>(own.count)});
  pieces_.push_back({own_dataset, {tensor.first + own.first, own.count}, tensors_.back().on_host.data()});
}

void Snapshot::capture() {
  wait();  // A capture that was never written may still be on its way.
  for (const Tensor& tensor : tensors_) {
    if (backend::is_gpu()) copy(tensor.source, tensor.on_device);
    tensor.on_host.download_in_background(backend::is_gpu() ? tensor.on_device : tensor.source);
  }
  copied_.set_behind_downloads();
  for (std::size_t i = 0; i < counters_.size(); ++i) counters_[i] = *counter_sources_[i];
}

}  // namespace codistill
