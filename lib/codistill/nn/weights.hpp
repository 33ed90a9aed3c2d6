#pragma once

#include <array>
#include <optional>

#include "codistill/nn/model.hpp"

namespace codistill {

/// The values of a model's parameters on the device. Copies share the memory. The model must outlive them.
///
/// Weights that are trained have a *master* copy: a flat float32 buffer in the model's layout. If the graph
/// computes in bfloat16, a *working* copy in that dtype lies beside it, with the same offsets. Every other
/// parameter exists only once, in the dtype in which the graph reads it.
class Weights {
 public:
  /// For inference, without a master copy.
  explicit Weights(const Model& model);
  /// The caller owns `master`.
  Weights(const Model& model, Floats master);
  /// Shares all but the master copy with these.
  Weights with_master(Floats other) const;

  const Model& model() const { return *model_; }
  Floats master() const { return master_; }
  /// Of the buckets. Empty unless the graph computes in bfloat16.
  DeviceSpan<BFloat16> working_copy() const { return working_copy_; }
  /// The frozen parameters, in one buffer for each dtype. The model holds a base.
  const std::array<TypedBuffer, 2>& frozen() const { return frozen_; }
  /// Likewise all others, if there is no master copy.
  const std::array<TypedBuffer, 2>& others() const { return others_; }

  /// As the operators read it.
  TypedSpan operand(int parameter) const;
  /// As it is saved and loaded. Whoever writes to it calls update_working_copy() afterwards.
  TypedSpan stored(int parameter) const;

  void initialize(std::uint64_t seed) const;
  /// Rounds the master copy, or a range of its buckets, into the working copy.
  void update_working_copy() const { update_working_copy({0, working_copy_.size()}); }
  void update_working_copy(Range range) const;
  /// Takes all but the frozen parameters from a flat buffer in the model's layout.
  void assign(ConstTypedSpan flat, Memory memory = Memory::device) const;

  /// XXH3-64 of the stored parameters as float32, in Model::stored_order().
  std::uint64_t hash() const;

 private:
  /// One for float32 and one for bfloat16.
  using Buffers = std::array<TypedBuffer, 2>;

  Buffers allocate(const char* label, bool of_frozen);

  const Model* model_;
  Floats master_;
  DeviceBuffer<BFloat16> working_copy_;
  std::vector<std::optional<TypedSpan>> single_;  ///< By parameter, for those without a master copy.
  Buffers frozen_, others_;
};

}  // namespace codistill
