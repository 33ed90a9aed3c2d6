#include "codistill/comm/detail/steps.hpp"

#include <bit>

namespace codistill::detail {
namespace {

class StepPlanner {
 public:
  StepPlanner(const Operation& operation, int rank, int size, std::vector<Step>& steps)
      : all_{0, operation.count},
        bytes_(operation.count * operation.element_bytes),
        rank_(rank),
        size_(size),
        steps_(steps) {}

  Index scratch() const { return scratch_; }

  void message(Step::Kind kind, Range values, int peer) {
    steps_.push_back({.kind = kind, .round = round_, .values = values, .peer = peer});
  }

  void all_reduce() {
    constexpr Index kLargestDirectGroup = 16, kLargestDirectBytes = 256 << 10, kLeastBlockBytes = 4 << 10;
    if (size_ <= kLargestDirectGroup && bytes_ * (size_ - 1) <= kLargestDirectBytes)
      return reduce_everywhere();
    if (bytes_ >= kLeastBlockBytes * size_) {
      reduce_scatter();
      all_gather();
    } else {
      reduce_on_first();
      broadcast(0);
    }
  }

  void reduce_scatter() {
    const Range own = block_of(rank_), inbox = take_scratch(own.count * (size_ - 1));
    for (int distance = 1; distance < size_; ++distance) {
      message(Step::receive, inbox.share(distance - 1, size_ - 1), behind(distance));
      message(Step::send, block_of(ahead(distance)), ahead(distance));
    }
    ++round_;
    for (int block = 0; block < size_ - 1; ++block) compute(Step::reduce, own, inbox.share(block, size_ - 1));
  }

  void all_gather() {
    for (int distance = 1; distance < size_; ++distance) {
      message(Step::receive, block_of(behind(distance)), behind(distance));
      message(Step::send, block_of(rank_), ahead(distance));
    }
  }

  /// Down a binomial tree, whose subtrees are consecutive ranks, so that few copies cross between sites.
  void broadcast(int root) {
    const int position = behind(root);
    if (position > 0) {
      message(Step::receive, all_, behind(subtree_of(position)));
      ++round_;
    }
    for (int distance = subtree_of(position) / 2; distance > 0; distance /= 2) {
      if (position + distance < size_) message(Step::send, all_, ahead(distance));
    }
  }

 private:
  int ahead(int distance) const { return (rank_ + distance) % size_; }
  int behind(int distance) const { return (rank_ + size_ - distance) % size_; }
  Range block_of(int rank) const { return all_.share(rank, size_); }
  /// The most ranks that lie below this position, with itself. Its parent is that many before it.
  int subtree_of(int position) const {
    return position > 0 ? position & -position : static_cast<int>(std::bit_ceil<unsigned>(size_));
  }

  Range take_scratch(Index count) {
    scratch_ += count;
    return {all_.count + scratch_ - count, count};
  }

  void compute(Step::Kind kind, Range target, Range source) {
    steps_.push_back({.kind = kind, .round = round_, .values = target, .source = source.first});
  }

  /// Everyone gets all values, and reduces them in the ranks' order.
  void reduce_everywhere() {
    const Range table = take_scratch(all_.count * size_);  // [size, count]
    compute(Step::copy, table.share(rank_, size_), all_);
    for (int distance = 1; distance < size_; ++distance) {
      message(Step::receive, table.share(behind(distance), size_), behind(distance));
      message(Step::send, all_, ahead(distance));
    }
    ++round_;
    for (int rank = 0; rank < size_; ++rank)
      compute(rank == 0 ? Step::copy : Step::reduce, all_, table.share(rank, size_));
  }

  /// Up the tree of broadcast().
  void reduce_on_first() {
    const Range inbox = take_scratch(all_.count);
    for (int distance = 1; distance < subtree_of(rank_) && rank_ + distance < size_; distance *= 2) {
      message(Step::receive, inbox, rank_ + distance);
      ++round_;
      compute(Step::reduce, all_, inbox);
    }
    if (rank_ == 0) return;
    message(Step::send, all_, rank_ - subtree_of(rank_));
    ++round_;
  }

  Range all_;
  Index bytes_;
  int rank_, size_;
  std::vector<Step>& steps_;
  int round_ = 0;
  Index scratch_ = 0;
};

}  // namespace

Index plan_steps(const Operation& operation, int rank, int size, std::vector<Step>& steps) {
  steps.clear();
  StepPlanner planner(operation, rank, size, steps);
  switch (operation.pattern) {
    case Pattern::barrier:
    case Pattern::all_reduce: planner.all_reduce(); break;
    case Pattern::broadcast: planner.broadcast(operation.peer); break;
    case Pattern::reduce_scatter: planner.reduce_scatter(); break;
    case Pattern::all_gather: planner.all_gather(); break;
    case Pattern::send: planner.message(Step::send, {0, operation.count}, operation.peer); break;
    case Pattern::receive: planner.message(Step::receive, {0, operation.count}, operation.peer); break;
  }
  return planner.scratch();
}

}  // namespace codistill::detail
