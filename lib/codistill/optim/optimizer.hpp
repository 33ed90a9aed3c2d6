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

struct LearningRates {
  LearningRates(double of_all) : lr(of_all), head(of_all) {}  // NOLINT(google-explicit-constructor)

  double lr, head;
};

/// Updates one rank's shard of the weights, and keeps the state for that shard alone.
class Optimizer {
 public:
  /// `head` names the tensors that have a rate of their own.
  Optimizer(OptimizerOptions options, const ParameterLayout& layout, int rank, SumOverTeam sum_over_team,
            const std::vector<std::string>& head = {});

  /// Reads, and may overwrite, only this rank's slices of `gradients`. It writes those of both copies of the
  /// weights.
  void update(const Weights& weights, Floats gradients, LearningRates rates, Index step,
              bool measures = false);
  /// Over the team's whole gradient, before clipping, in the last update that `measures`. It waits for the
  /// device.
  double gradient_norm() const { return std::sqrt(to_host(whole_norm_).front()); }

  /// One shard for each of the optimizer's moment names.
  const std::vector<DeviceBuffer<float>>& moments() const { return moments_; }

 private:
  /// A part of the shard with one weight decay and one rate.
  struct Run {
    ParameterLayout::Slice part;
    double weight_decay;
    bool is_head;
  };

  static std::vector<Run> runs_of(const OptimizerOptions& options, const ParameterLayout& layout, int rank,
                                  const std::vector<std::string>& head);
  UpdateSlice slice_of(const ParameterLayout::Slice& part, const Weights& weights, Floats gradients) const;
  void clip(Floats gradients) const;
  void take_lamb_step(const Weights& weights, Floats gradients, UpdateRule rule, LearningRates rates);

  OptimizerOptions options_;
  std::vector<ParameterLayout::Slice> slices_;
  /// An elementwise update launches one kernel for each, and LAMB has one for each tensor. Padding stays 0
  /// with every optimizer.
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

  LrSchedule with_peak(double rate) const { return {rate, decay, warmup_steps, total_steps}; }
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
