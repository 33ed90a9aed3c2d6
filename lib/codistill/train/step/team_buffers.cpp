#include "codistill/train/step/team_buffers.hpp"

#include <array>

#include "codistill/compute/layer_kernels.hpp"

namespace codistill {
namespace {

/// The transport adds the gradients, in an order of its own, while the backward pass goes on.
class ReducedBuffers : public TeamBuffers {
 public:
  explicit ReducedBuffers(const TeamSeat& given)
      : seat(given),
        reducers(given.team.during("reduce gradients")),
        own_terms(given.cut.terms_of(given.team.rank())),
        weights_("weights", given.layout.size()) {
    while (std::ssize(gradients_) < own_terms.count) gradients_.emplace_back("gradients", weights_.size());
  }

  Floats weights() const final { return weights_; }
  Floats gradients(Index term) const final { return gradients_[term - own_terms.first]; }

  void offer(const Layout::Bucket& bucket) override {
    seat.transfers.add(reducers.start_reduce_scatter(gradients_.front().window(bucket.place)));
  }

  Floats sum_gradients(Index /*terms*/) override {
    seat.transfers.before_next_kernel();
    return gradients_.front();
  }

  void share_weights() final {
    for (const Layout::Bucket& bucket : seat.layout.buckets()) {
      seat.transfers.add(seat.team.during("share weights").start_all_gather(weights_.window(bucket.place)));
    }
    seat.transfers.before_next_kernel();
  }

 protected:
  TeamSeat seat;
  Group reducers;
  Range own_terms;

 private:
  DeviceBuffer<float> weights_;
  std::vector<DeviceBuffer<float>> gradients_;
};

/// For --reproducible: each term's slices go to their owners as they are, and are added there.
class PostedBuffers final : public ReducedBuffers {
 public:
  explicit PostedBuffers(const TeamSeat& given) : ReducedBuffers(given) {
    for (const Term& term : seat.cut.terms()) {
      inboxes_.emplace_back("another rank's gradients",
                            term.rank == reducers.rank() ? 0 : seat.layout.shard_size());
    }
  }

  void offer(const Layout::Bucket& /*bucket*/) override {}

  Floats sum_gradients(Index terms) override {
    // In the same order on every rank: NCCL deadlocks otherwise.
    for (Index term = 0; term < terms; ++term) {
      for (const Layout::Bucket& bucket : seat.layout.buckets()) post(term, bucket);
    }
    seat.transfers.before_next_kernel();
    for (const Layout::Bucket& bucket : seat.layout.buckets()) {
      sum_terms(
          std::span(seat.cut.terms()).first(terms), [&](Index term) { return own_slice(term, bucket); },
          own_slice(own_terms.first, bucket));
    }
    return gradients(own_terms.first);
  }

 private:
  Floats own_slice(Index term, const Layout::Bucket& bucket) const {
    const Range slice = bucket.slice(reducers.rank(), reducers.size());
    if (inboxes_[term].empty()) return gradients(term).window(slice);
    return inboxes_[term].window({bucket.place.first / reducers.size(), slice.count});
  }

  void post(Index term, const Layout::Bucket& bucket) {
    const int owner = seat.cut.terms()[term].rank;
    if (owner != reducers.rank())
      return seat.transfers.add(reducers.start_receive(own_slice(term, bucket), owner));
    for (int to = 0; to < reducers.size(); ++to) {
      if (to == owner) continue;
      seat.transfers.add(reducers.start_send(gradients(term).window(bucket.slice(to, reducers.size())), to));
    }
  }

  std::vector<DeviceBuffer<float>> inboxes_;  ///< A shard for each term of the other ranks.
};

}  // namespace

std::unique_ptr<TeamBuffers> make_team_buffers(const Context& context, const TeamSeat& seat) {
  const TrainOptions& options = context.options;
  if (options.transport == TransportChoice::automatic) {
    if (auto shared = make_shared_buffers(seat)) {
      context.console.info("Team 0 is on one node, and sums its gradients in shared memory.");
      return shared;
    }
  }
  if (options.reproducible) return std::make_unique<PostedBuffers>(seat);
  return std::make_unique<ReducedBuffers>(seat);
}

void sum_terms(std::span<const Term> terms, const std::function<Floats(Index term)>& slice_of, Floats home) {
  struct Sum {
    Range grains;
    Floats values;
  };
  std::array<Sum, 64> waiting;  // At most one of each size.
  std::size_t count = 0;
  const auto join_last_two = [&] {
    Floats other = waiting.at(--count).values;
    Sum& sum = waiting.at(count - 1);
    if (other.data() == home.data()) std::swap(other, sum.values);
    add_elements(sum.values, other);
    sum.grains.count *= 2;
  };
  for (Index term = 0; term < std::ssize(terms); ++term) {
    waiting.at(count++) = {terms[term].grains, slice_of(term)};
    while (count > 1 && waiting[count - 2].grains.count == waiting[count - 1].grains.count) join_last_two();
  }
  while (count > 1) join_last_two();
  if (waiting.front().values.data() != home.data()) copy(waiting.front().values, home);
}

}  // namespace codistill
