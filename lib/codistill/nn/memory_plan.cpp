#include "codistill/nn/memory_plan.hpp"

#include <algorithm>
#include <map>

namespace codistill {
namespace {

/// A buffer that is in use from the step `first` through the step `last`.
struct Lifetime {
  Index* offset;
  Index bytes;
  Index first, last;
};

/// Ranges of addresses. Those that touch are joined, so a stack of buffers is one entry.
class Addresses {
 public:
  void add(Index start, Index end) {
    auto next = ends_.upper_bound(start);
    if (next != ends_.begin() && std::prev(next)->second >= start) start = (--next)->first;
    for (; next != ends_.end() && next->first <= end; next = ends_.erase(next))
      end = std::max(end, next->second);
    ends_[start] = end;
  }

  /// The lowest offset from `offset` on where so many bytes are free.
  Index first_gap(Index offset, Index bytes) const {
    auto next = ends_.upper_bound(offset);
    if (next != ends_.begin()) --next;
    for (; next != ends_.end() && next->first < offset + bytes; ++next)
      offset = std::max(offset, next->second);
    return offset;
  }

 private:
  std::map<Index, Index> ends_;  ///< By start.
};

/// Which addresses are taken when. Two lives overlap if one begins during the other, and a segment tree over
/// the steps answers each of those questions from a logarithmic number of nodes.
class Occupancy {
 public:
  explicit Occupancy(Index steps) : steps_(steps), beginning_(2 * steps), living_(2 * steps) {}

  /// Takes the lowest offset that is free throughout the life.
  Index take(const Lifetime& life) {
    std::vector<Index> over_life, above_first;
    for (Index low = steps_ + life.first, high = steps_ + life.last + 1; low < high; low /= 2, high /= 2) {
      if (low % 2 == 1) over_life.push_back(low++);
      if (high % 2 == 1) over_life.push_back(--high);
    }
    for (Index node = steps_ + life.first; node > 0; node /= 2) above_first.push_back(node);

    Index offset = 0;
    for (Index before = -1; offset != before;) {
      before = offset;
      for (const Index node : over_life) offset = beginning_[node].first_gap(offset, life.bytes);
      for (const Index node : above_first) offset = living_[node].first_gap(offset, life.bytes);
    }
    for (const Index node : over_life) living_[node].add(offset, offset + life.bytes);
    for (const Index node : above_first) beginning_[node].add(offset, offset + life.bytes);
    return offset;
  }

 private:
  Index steps_;
  std::vector<Addresses> beginning_;  ///< Of the lives that begin at any of a node's steps.
  std::vector<Addresses> living_;     ///< Of lives that last through all of them.
};

/// Largest first. Returns the arena's size.
Index assign_offsets(std::vector<Lifetime> tensors, Index steps) {
  constexpr Index kCacheLine = 64;
  std::ranges::stable_sort(tensors, [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  Occupancy occupancy(steps);
  Index end = 0;
  for (Lifetime& tensor : tensors) {
    tensor.bytes = divide_up(tensor.bytes, kCacheLine) * kCacheLine;
    *tensor.offset = tensor.bytes > 0 ? occupancy.take(tensor) : 0;
    end = std::max(end, *tensor.offset + tensor.bytes);
  }
  return end;
}

}  // namespace

MemoryPlan::MemoryPlan(const Schedule& schedule) : offsets(schedule.buffers.size()) {
  std::vector<Lifetime> lifetimes(offsets.size());
  for (Index time = 0; const Schedule::Step& step : schedule.steps) {
    std::vector<int> touched = step.inputs;
    touched.insert(touched.end(), {step.output, step.saved, step.grad_output});
    for (const Schedule::GradientBuffer& gradient : step.grad_inputs) touched.push_back(gradient.buffer);
    for (const int number : touched) {
      if (number == Schedule::kNone || schedule.buffers[number].owner != Schedule::Buffer::arena) continue;
      const Schedule::Buffer& buffer = schedule.buffers[number];
      Lifetime& lifetime = lifetimes[number];
      lifetime = {&offsets[number], buffer.size * size_of(buffer.dtype),
                  lifetime.offset != nullptr ? lifetime.first : time, time};
    }
    ++time;
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.offset == nullptr; });
  bytes = assign_offsets(std::move(lifetimes), std::ssize(schedule.steps));
}

}  // namespace codistill
