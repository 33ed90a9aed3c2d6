#include "codistill/nn/memory_plan.hpp"

#include <algorithm>

namespace codistill {
namespace {

/// A buffer that is in use from the step `first` through the step `last`.
struct Lifetime {
  Index* offset;
  Index bytes;
  Index first, last;
};

/// Largest first, each at the lowest offset that is free throughout its life. Returns the arena's size.
Index assign_offsets(std::vector<Lifetime> tensors) {
  constexpr Index kCacheLine = 64;
  std::ranges::stable_sort(tensors, [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  std::vector<Lifetime> placed;  // By offset.
  Index end = 0;
  for (Lifetime& tensor : tensors) {
    tensor.bytes = divide_up(tensor.bytes, kCacheLine) * kCacheLine;
    Index offset = 0;
    for (const Lifetime& other : placed) {
      const bool coexists = other.first <= tensor.last && tensor.first <= other.last;
      if (coexists && *other.offset < offset + tensor.bytes)
        offset = std::max(offset, *other.offset + other.bytes);
    }
    *tensor.offset = offset;
    end = std::max(end, offset + tensor.bytes);
    placed.insert(std::ranges::find_if(placed, [&](const auto& other) { return *other.offset > offset; }),
                  tensor);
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
  bytes = assign_offsets(std::move(lifetimes));
}

}  // namespace codistill
