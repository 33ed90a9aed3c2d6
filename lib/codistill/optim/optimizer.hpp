#pragma once

#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/compute/optimizer_kernels.hpp"
#include "codistill/core/index.hpp"
#include "codistill/nn/weights.hpp"
#include "codistill/optim/norms.hpp"

namespace codistill {

enum class OptimizerKind { adam, adamw, sgd, lamb };

/// The tensors that weight decay applies to. Matrices are those with two or more axes.
enum class Decayed { all, matrices };

struct OptimizerOptions {
  OptimizerKind optimizer = OptimizerKind::adam;
  double weight_decay = 0;
  double momentum = 0;
  double clip_norm = 0;  ///< 0 is off.
  std::array<double, 2> betas = UpdateRule().betas;
  bool nesterov = false;
  Decayed decay = Decayed::all;

  /// The names of the state that it keeps for each weight, as PyTorch has them.
  std::vector<std::string> moment_names() const;
};

/// Updates one rank's shard of the weights, and keeps the state for that shard alone.
class Optimizer {
 public:
  Optimizer(OptimizerOptions options, const ParameterLayout& layout, int rank, SumOverTeam sum_over_team);

  /// Reads, and may overwrite, only this rank's slices of `gradients`. It writes those of both copies of the
  /// weights.
  void update(const Weights& weights, Floats gradients, double lr, Index step, bool measures = false);
  /// Over the team's whole gradient, before clipping, in the last update that `measures`. It waits for the
  /// device.
  double gradient_norm() const { return std::sqrt(to_host(whole_norm_).front()); }

  /// One shard for each of the optimizer's moment names.
  const std::vector<DeviceBuffer<float>>& moments() const { return moments_; }

 private:
  /// A part of the shard with one weight decay.
  struct Run {
    ParameterLayout::Slice part;
    double weight_decay;
  };

  static std::vector<Run> runs_of(const OptimizerOptions& options, const ParameterLayout& layout, int rank);
  UpdateSlice slice_of(const ParameterLayout::Slice& part, const Weights& weights, Floats gradients) const;
  void clip(Floats gradients) const;
  void take_lamb_step(const Weights& weights, Floats gradients, UpdateRule rule);

  OptimizerOptions options_;
  std::vector<ParameterLayout::Slice> parts_;
  std::vector<ParameterLayout::Slice> slices_;
  /// An elementwise update launches one kernel for each. Padding stays 0 with every optimizer.
  std::vector<Run> runs_;
  std::vector<DeviceBuffer<float>> moments_;
  SquaredNorms norms_;
  DeviceBuffer<double> whole_norm_{"norm of the gradient", 1};
};

enum class Decay { constant, linear, cosine };

struct LrSchedule {
  double peak_lr;
  Decay decay;
  Index warmup_steps;
  Index total_steps;

  double lr(Index step) const {
    if (step < warmup_steps)
      return peak_lr * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
    const double progress =
        static_cast<double>(step - warmup_steps) / static_cast<double>(total_steps - warmup_steps);
    if (decay == Decay::linear) return peak_lr * (1 - progress);
    if (decay == Decay::cosine) return peak_lr * (1 + std::cos(std::numbers::pi * progress)) / 2;
    return peak_lr;
  }
};

}  // namespace codistill
