#pragma once

#include <Random123/philox.h>

#include <cstdint>

namespace codistill {

/// Keeps the draws for different purposes apart, even under one seed.
enum class Draw : std::uint32_t { weights, dropout, shuffle, validation, augment, sampling };

/// Four random words that are a function of their address alone, so no generator state needs saving and no
/// draw depends on which rank makes it. `stream` is a tensor or a layer, and is below 2^24.
R123_CUDA_DEVICE inline r123::Philox4x32::ctr_type random_words(std::uint64_t seed, Draw draw,
                                                                std::uint32_t stream, std::uint32_t time,
                                                                std::uint64_t position) {
  const r123::Philox4x32::key_type key{
      {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)}};
  const r123::Philox4x32::ctr_type counter{{static_cast<std::uint32_t>(position),
                                            static_cast<std::uint32_t>(position >> 32), time,
                                            static_cast<std::uint32_t>(draw) << 24 | stream}};
  return r123::Philox4x32()(counter, key);
}

/// A word as a number in [0, 1).
R123_CUDA_DEVICE inline float unit_interval(std::uint32_t word) {
  return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24F;
}

}  // namespace codistill
