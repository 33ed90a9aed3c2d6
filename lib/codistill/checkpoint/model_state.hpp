#pragma once

#include <string>

#include "codistill/checkpoint/state.hpp"
#include "codistill/core/pinned_buffer.hpp"
#include "codistill/nn/weights.hpp"

namespace codistill {

/// Memory for a State, on the device or on the host.
struct StateMemory {
  StateMemory(TypedSpan span, Memory where) : values(span), memory(where) {}
  StateMemory(const TypedBuffer& on_device) : values(on_device) {}
  StateMemory(Floats on_device) : values(on_device) {}
  template <class T>
  StateMemory(const PinnedBuffer<T>& on_host)
      : values(on_host.data(), on_host.size()), memory(Memory::host) {}

  TypedSpan values;
  Memory memory = Memory::device;
};

/// Adds a flat buffer that the whole team holds, tensor by tensor, below `folder`.
inline void add_flat(State& state, const std::string& folder, const ParameterLayout& layout,
                     StateMemory flat) {
  for (const ParameterLayout::Entry& tensor : layout.tensors()) {
    state.tensors.push_back({folder + "/" + tensor.name, tensor.shape, State::Scope::team,
                             flat.values.subspan(tensor.range), 0, flat.memory});
  }
}

/// The same for one rank's shard of such a buffer.
inline void add_shard(State& state, const std::string& folder, const ParameterLayout& layout, int rank,
                      StateMemory shard, ParameterLayout::Extent extent = ParameterLayout::trained) {
  const auto parts = layout.parts_of(rank, extent);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const ParameterLayout::Entry& tensor = layout.tensors()[i];
    state.tensors.push_back({folder + "/" + tensor.name, tensor.shape, State::Scope::shard,
                             shard.values.subspan(parts[i].in_shard), parts[i].in_tensor, shard.memory});
  }
}

/// Adds a whole model, but for a base, below "model": the frozen parameters of `weights`, and all others from
/// `flat`.
inline void add_model(State& state, const Weights& weights, StateMemory flat) {
  add_flat(state, "model", weights.model().layout(), flat);
  for (int number = 0; const Parameter& parameter : weights.model().graph().parameters()) {
    if (parameter.is_saved_frozen())
      state.tensors.push_back(
          {"model/" + parameter.name, parameter.shape, State::Scope::team, weights.stored(number)});
    ++number;
  }
}

}  // namespace codistill
