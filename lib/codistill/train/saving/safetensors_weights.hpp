#pragma once

#include "codistill/checkpoint/state.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/pulse.hpp"
#include "codistill/report/safetensors.hpp"
#include "codistill/storage/local_copy.hpp"

namespace codistill {

/// By its name or its first bytes. A file of torch.save is bad input.
bool is_safetensors(const LocalCopy& file);

/// Fills a perceptron's tensors, weight before bias, from the file's layers. Returns the file's metadata.
safetensors::Metadata read_safetensors_weights(const LocalCopy& file, const State& model, Pulse& pulse,
                                               const Console& console);

}  // namespace codistill
