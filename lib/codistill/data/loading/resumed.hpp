#pragma once

#include "codistill/data/data_spec.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

// Attributes of a checkpoint.
constexpr const char* kBlockRows = "shuffle_block_rows";
constexpr const char* kValidationFingerprint = "validation_fingerprint";
constexpr const char* kWindowRows = "shuffle_window_rows";

/// What a resumed run must keep.
struct Resumed {
  TaskKind task = TaskKind::automatic;
  std::optional<BlockOrder> order;
  bool has_validation_set = false;
  bool keeps_spellings = false;
  bool has_usual_ignore_index_as_class = false;  ///< As a run of an earlier release may.
  bool may_move_labels = true;
};

Resumed resumed_from(const hdf5::Attributes& earlier);

}  // namespace codistill
