#include "codistill/checkpoint/snapshot.hpp"

namespace codistill {

Snapshot::Snapshot(const State& state, WriterRank writer) : counters_(state.counters.size()) {
  for (const State::Array& tensor : state.tensors) add_tensor(tensor, writer);
  for (const State::Counter& counter : state.counters) {
    const DatasetInfo dataset{dataset_name(counter, writer.team), hdf5::Type::float64, {}};
    if (writer.rank == 0) {
      datasets_.push_back(dataset);
      pieces_.push_back({dataset, {0, 1}, &counters_[counter_sources_.size()]});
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
  tensors_.push_back(
      {tensor.values.subspan(own),
       backend::is_gpu() ? DeviceBuffer<float>("checkpoint", own.count) : DeviceBuffer<float>(),
       PinnedBuffer<float>(own.count)});
  pieces_.push_back({dataset, {tensor.first + own.first, own.count}, tensors_.back().on_host.data()});
}

void Snapshot::capture() {
  wait();  // A capture that was never written may still be on its way.
  for (const Copy& tensor : tensors_) {
    if (backend::is_gpu()) copy(tensor.source, tensor.on_device);
    tensor.on_host.download_in_background(backend::is_gpu() ? tensor.on_device : tensor.source);
  }
  copied_.set_behind_downloads();
  for (std::size_t i = 0; i < counters_.size(); ++i) counters_[i] = *counter_sources_[i];
}

}  // namespace codistill
