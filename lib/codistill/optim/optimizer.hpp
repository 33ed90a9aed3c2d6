#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/compute/optimizer_kernels.hpp"
#include "codistill/core/index.hpp"
#include "codistill/nn/weights.hpp"
#include "codistill/optim/lr_schedule.hpp"
#include "codistill/optim/muon.hpp"
#include "codistill/optim/norms.hpp"

namespace codistill {

enum class OptimizerKind { adam, adamw, sgd, lamb, muon };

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
  /// `head` names the tensors that have a rate of their own. With Muon, AdamW updates those that it does not
  /// take.
  Optimizer(OptimizerOptions options, const ParameterLayout& layout, int rank, SumOverTeam sum_over_team,
            const std::vector<std::string>& head = {}, std::optional<Muon> muon = {});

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

  OptimizerOptions options_;
  std::vector<ParameterLayout::Slice> slices_;
  /// An elementwise update launches one kernel for each, and LAMB and Muon have one for each tensor. Padding
  /// stays 0 with every optimizer.
  std::vector<Run> runs_;
  std::vector<DeviceBuffer<float>> moments_;
  std::optional<Muon> muon_;
  SquaredNorms norms_;
  DeviceBuffer<double> whole_norm_{"norm of the gradient", 1};
};

}  // namespace codistill
