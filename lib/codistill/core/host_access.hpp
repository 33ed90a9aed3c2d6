#pragma once

#include <functional>
#include <span>
#include <vector>

#include "codistill/core/tensor.hpp"

// The host's view of tensors as float32, a block at a time, so that no whole copy of one is ever made. On a
// GPU each of these waits for the kernels.
namespace codistill {

/// The values as floats. They stay where they are if they can, and otherwise go to `scratch`.
std::span<const float> read_on_host(ConstTypedSpan values, Memory memory, std::vector<float>& scratch);

/// Rounds them if `to` is bfloat16.
void write_from_host(std::span<const float> values, TypedSpan to, Memory memory = Memory::device);

/// Shows the values to the host, in order.
void visit_on_host(ConstTypedSpan values, const std::function<void(std::span<const float>)>& visit);

/// Lets the host change the values, in order. `first` is the index of the block's first one.
void update_on_host(TypedSpan values, const std::function<void(std::span<float> block, Index first)>& update);

/// Converts between the dtypes, a block at a time. It returns when that is done.
void copy_through_host(ConstTypedSpan from, Memory from_memory, TypedSpan to, Memory to_memory);

}  // namespace codistill
