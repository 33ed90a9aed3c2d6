#pragma once

#include <string>

#include "codistill/checkpoint/state.hpp"
#include "codistill/nn/layout.hpp"

namespace codistill {

/// Adds a flat buffer that the whole team holds, tensor by tensor, below `folder`.
inline void add_weights(State& state, const std::string& folder, const ParameterLayout& layout,
                        Floats weights) {
  for (const ParameterLayout::Entry& tensor : layout.tensors()) {
    state.tensors.push_back(
        {folder + "/" + tensor.name, tensor.shape, State::Scope::team, weights.subspan(tensor.range)});
  }
}

/// The same for one rank's shard of such a buffer.
inline void add_shard(State& state, const std::string& folder, const ParameterLayout& layout, int rank,
                      Floats shard, ParameterLayout::Extent extent = ParameterLayout::trained) {
  const auto parts = layout.parts_of(rank, extent);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const ParameterLayout::Entry& tensor = layout.tensors()[i];
    state.tensors.push_back({folder + "/" + tensor.name, tensor.shape, State::Scope::shard,
                             shard.subspan(parts[i].in_shard), parts[i].in_tensor});
  }
}

}  // namespace codistill
