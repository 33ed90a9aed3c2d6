#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "codistill/compute/sample_layout.hpp"
#include "codistill/core/device_memory.hpp"

namespace codistill {

/// What --augment asks for.
struct AugmentOptions {
  Index shift = 0;     ///< The most that a sample moves along each spatial axis.
  bool wraps = false;  ///< What moves out comes in at the other end. Otherwise zeros do.
  bool flips = false;  ///< Half of the samples are mirrored along their last spatial axis.

  bool is_on() const { return shift > 0 || flips; }
};

/// How each sample is moved is a function of the seed, the step, and its index in the team's batch.
struct Augmentation : AugmentOptions {
  std::vector<RowPart> inputs;  ///< All have one spatial shape.
  std::uint64_t seed = 0;
  std::optional<SampleLayout> labels = {};  ///< If they have that shape too.
  Index step = 0;
  Index first_row = 0;
};

/// Like gather_rows, but each sample is moved before it is normalised.
void gather_augmented(DeviceSpan<const std::uint8_t> table, DeviceSpan<const Index> rows, Index width,
                      const Augmentation& augmentation, ConstFloats offset, ConstFloats scale, Floats out);
void gather_augmented(ConstFloats table, DeviceSpan<const Index> rows, Index width,
                      const Augmentation& augmentation, ConstFloats offset, ConstFloats scale, Floats out);

/// The labels that go with those. What moves in from outside does not count.
void gather_moved_labels(DeviceSpan<const std::int32_t> table, DeviceSpan<const Index> rows,
                         const Augmentation& augmentation, DeviceSpan<std::int32_t> out);
void gather_moved_labels(ConstFloats table, DeviceSpan<const Index> rows, const Augmentation& augmentation,
                         Floats out);

/// visit(range) for the runs of a sample's labels that are still inside it after the move.
void for_each_kept_run(const Augmentation& augmentation, Index row, const std::function<void(Range)>& visit);

}  // namespace codistill
