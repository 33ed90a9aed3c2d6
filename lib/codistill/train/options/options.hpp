#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/job_device.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/task.hpp"
#include "codistill/model/objective.hpp"
#include "codistill/model/optimizer.hpp"
#include "codistill/model/perceptron.hpp"
#include "codistill/model/schedule.hpp"

namespace codistill {

enum class Distill { none, weights, logit };
enum class ExchangeType { f32, bf16 };

/// Every so many steps, every so many seconds, or, with neither, each epoch.
struct Cadence {
  Index steps = 0;
  double seconds = 0;
};

/// The options of `train`. The table in option_table.cpp says what each one means.
struct TrainOptions {
  std::vector<std::string> data;
  std::string test_data;
  std::string features;
  std::string labels;
  std::string ignore;
  std::optional<double> data_memory;
  Task task = Task::automatic;
  Normalize normalize = Normalize::automatic;
  double validation_fraction = 0;
  bool split_data = false;
  bool no_shuffle = false;
  Index data_seed = 12345;

  Shape hidden{256};
  Activation activation = Activation::relu;
  double dropout = 0;
  double label_smoothing = 0;
  std::string init_from;
  Index seed = 42;
  Precision precision = Precision::fp32;

  OptimizerKind optimizer = OptimizerKind::adam;
  double lr = 1e-3;
  double weight_decay = 0;
  double momentum = 0;
  double clip_norm = 0;
  Decay schedule = Decay::constant;
  Index warmup_steps = 0;
  Index batch_size = 128;
  Index accumulate = 1;
  std::optional<Index> epochs = 5;
  std::optional<Index> steps;
  Index patience = 0;
  bool reproducible = false;
  Index grains = 8;

  Distill distill = Distill::none;
  std::optional<Index> teams;
  double distill_weight = 1;
  Index distill_burn_in = 0;
  double temperature = 1;
  std::optional<DistillLoss> distill_loss;
  Index distill_every = 50;
  bool distill_overlap = false;
  ExchangeType exchange_dtype = ExchangeType::f32;

  std::string out;
  Index log_every = 100;
  Cadence eval_every;
  Cadence checkpoint_every;
  Index keep = 3;
  std::string resume = "auto";
  std::string mirror;

  Index evaluators = 0;
  std::optional<double> time_limit;
  double timeout = 60;
  TransportChoice transport = TransportChoice::automatic;

  int team_count() const { return static_cast<int>(teams.value_or(1)); }
  bool has_data_for_each_team() const { return data.size() > 1; }
  bool resumes_from_file() const { return resume != "auto" && resume != "never"; }
  OptimizerSpec optimizer_spec() const { return {optimizer, weight_decay, momentum, clip_norm}; }
  Index total_steps(Index steps_per_epoch) const {
    return steps ? *steps : epochs.value_or(0) * steps_per_epoch;
  }
};

}  // namespace codistill
