#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/compute/optimizer_kernels.hpp"
#include "codistill/model/norms.hpp"

namespace codistill {

enum class OptimizerKind { adam, adamw, sgd, lamb };

struct OptimizerSpec {
  OptimizerKind kind = OptimizerKind::adam;
  double weight_decay = 0;
  double momentum = 0;
  double clip_norm = 0;  ///< 0 is off.

  /// The names of the state that it keeps for each weight, as PyTorch has them.
  std::vector<std::string> moment_names() const;
};

/// Updates one rank's shard of the weights, and keeps the state for that shard alone.
class Optimizer {
 public:
  Optimizer(OptimizerSpec spec, const Layout& layout, int rank, SumOverTeam sum_over_team);

  /// Reads, and spoils, only this rank's slices of `gradients`.
  void update(Floats weights, Floats gradients, double rate, Index step);

  /// One shard for each of the spec's moment names.
  const std::vector<DeviceBuffer<float>>& moments() const { return moments_; }

 private:
  UpdateSlice slice_of(const Layout::Part& part, Floats weights, Floats gradients) const;
  void clip(Floats gradients);
  void update_with_lamb(Floats weights, Floats gradients, UpdateRule rule);

  OptimizerSpec spec_;
  std::vector<Layout::Part> parts_;
  /// What treats all tensors alike takes one launch for each of these. Padding stays 0 under every rule.
  std::vector<Layout::Part> slices_;
  std::vector<DeviceBuffer<float>> moments_;
  SquaredNorms norms_;
  DeviceBuffer<double> whole_norm_{"norm of the gradient", 1};
};

}  // namespace codistill
