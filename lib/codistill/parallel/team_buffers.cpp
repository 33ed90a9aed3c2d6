#include "codistill/parallel/team_buffers.hpp"

#include <array>

#include "codistill/compute/layer_kernels.hpp"

namespace codistill {
namespace {

/// The transport adds the gradients, in an order of its own, while the backward pass goes on.
class ReducedBuffers : public TeamBuffers {
 public:
  explicit ReducedBuffers(const BufferSpec& given)
      : spec(given),
        reducers(given.team.during("reduce gradients")),
        own_partials(given.partition.partials_of(given.team.rank())),
        weights_("weights", given.layout.size()) {
    while (std::ssize(gradients_) < own_partials.count) gradients_.emplace_back("gradients", weights_.size());
  }

  Floats weights() const final { return weights_; }
  Floats gradients(Index partial) const final { return gradients_[partial - own_partials.first]; }

  void start_reduction(const ParameterLayout::Bucket& bucket) override {
    spec.transfers.add(reducers.start_reduce_scatter(gradients_.front().subspan(bucket.range)));
  }

  Floats sum_gradients(Index /*partials*/) override {
    spec.transfers.before_next_kernel();
    return gradients_.front();
  }

  void share_weights() final {
    for (const ParameterLayout::Bucket& bucket : spec.layout.buckets()) {
      spec.transfers.add(spec.team.during("share weights").start_all_gather(weights_.subspan(bucket.range)));
    }
    spec.transfers.before_next_kernel();
  }

 protected:
  BufferSpec spec;
  Group reducers;
  Range own_partials;

 private:
  DeviceBuffer<float> weights_;
  std::vector<DeviceBuffer<float>> gradients_;
};

/// For --reproducible: each partial gradient's slices go to their owners unchanged, and are added there.
class PointToPointBuffers final : public ReducedBuffers {
 public:
  explicit PointToPointBuffers(const BufferSpec& given) : ReducedBuffers(given) {
    for (const PartialGradient& partial : spec.partition.partials()) {
      received_.emplace_back("another rank's gradients",
                             partial.rank == reducers.rank() ? 0 : spec.layout.shard_size());
    }
  }

  void start_reduction(const ParameterLayout::Bucket& /*bucket*/) override {}

  Floats sum_gradients(Index partials) override {
    // In the same order on every rank: NCCL deadlocks otherwise.
    for (Index partial = 0; partial < partials; ++partial) {
      for (const ParameterLayout::Bucket& bucket : spec.layout.buckets()) start_transfer(partial, bucket);
    }
    spec.transfers.before_next_kernel();
    for (const ParameterLayout::Bucket& bucket : spec.layout.buckets()) {
      sum_partials(
          std::span(spec.partition.partials()).first(partials),
          [&](Index partial) { return own_slice(partial, bucket); }, own_slice(own_partials.first, bucket));
    }
    return gradients(own_partials.first);
  }

 private:
  Floats own_slice(Index partial, const ParameterLayout::Bucket& bucket) const {
    const Range slice = bucket.slice(reducers.rank(), reducers.size());
    if (received_[partial].empty()) return gradients(partial).subspan(slice);
    return received_[partial].subspan({bucket.range.first / reducers.size(), slice.count});
  }

  void start_transfer(Index partial, const ParameterLayout::Bucket& bucket) {
    const int owner = spec.partition.partials()[partial].rank;
    if (owner != reducers.rank())
      return spec.transfers.add(reducers.start_receive(own_slice(partial, bucket), owner));
    for (int to = 0; to < reducers.size(); ++to) {
      if (to == owner) continue;
      spec.transfers.add(
          reducers.start_send(gradients(partial).subspan(bucket.slice(to, reducers.size())), to));
    }
  }

  std::vector<DeviceBuffer<float>> received_;  ///< A shard of each of the other ranks' partial gradients.
};

}  // namespace

std::unique_ptr<TeamBuffers> make_team_buffers(const BufferSpec& spec, bool may_share_memory) {
  if (auto shared = may_share_memory ? make_shared_buffers(spec) : nullptr) return shared;
  if (spec.partition.grains() > 0) return std::make_unique<PointToPointBuffers>(spec);
  return std::make_unique<ReducedBuffers>(spec);
}

void sum_partials(std::span<const PartialGradient> partials,
                  const std::function<Floats(Index partial)>& slice_of, Floats result) {
  struct Sum {
    Range grains;
    Floats values;
  };
  std::array<Sum, 64> waiting;  // At most one of each size.
  std::size_t count = 0;
  const auto join_last_two = [&] {
    Floats other = waiting.at(--count).values;
    Sum& sum = waiting.at(count - 1);
    if (other.data() == result.data()) std::swap(other, sum.values);
    add_elements(sum.values, other);
    sum.grains.count *= 2;
  };
  for (Index partial = 0; partial < std::ssize(partials); ++partial) {
    waiting.at(count++) = {partials[partial].grains, slice_of(partial)};
    while (count > 1 && waiting[count - 2].grains.count == waiting[count - 1].grains.count) join_last_two();
  }
  while (count > 1) join_last_two();
  if (waiting.front().values.data() != result.data()) copy(waiting.front().values, result);
}

}  // namespace codistill
