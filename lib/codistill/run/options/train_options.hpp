#pragma once

#include <set>

#include "codistill/comm/job_device.hpp"
#include "codistill/config/values.hpp"
#include "codistill/data/options.hpp"
#include "codistill/models/model_spec.hpp"
#include "codistill/optim/optimizer.hpp"
#include "codistill/parallel/batch_partition.hpp"
#include "codistill/tasks/task.hpp"
#include "codistill/teams/peers.hpp"

namespace codistill {

inline bool is_resume_word(const std::string& text) { return text == "auto" || text == "never"; }

/// Where a run keeps its checkpoints, and which one it starts from.
struct FolderOptions {
  std::string out;
  Index keep = 3;
  std::string resume = "auto";
  std::string mirror;

  bool resumes_from_file() const { return !is_resume_word(resume); }
};

/// How a team that runs as a job of its own reaches the others.
struct SiteOptions {
  std::string exchange, exchange_key;
  std::string sites, site;
  std::optional<Index> min_sites;
  double site_timeout = 600;

  bool is_site() const { return !exchange.empty(); }
  std::vector<std::string> site_names() const {
    return sites.empty() ? std::vector<std::string>() : values::items_of(sites);
  }
  /// The team that this site is; 0 for a job that is none.
  int site_number() const {
    const std::vector<std::string> names = site_names();
    return static_cast<int>(std::ranges::find(names, site) - names.begin());
  }
};

/// The options of `train`, which a run's config.toml and checkpoints store. Each part of the library takes
/// only the base class that concerns it.
struct TrainOptions : DataOptions,
                      ModelOptions,
                      LossOptions,
                      OptimizerOptions,
                      BatchOptions,
                      ExchangeOptions,
                      SiteOptions,
                      FolderOptions {
  std::string init_from;
  std::string tokenizer, base;
  bool last = false, unmerged = false;  ///< Which weights --init-from and --teacher take from a run.
  Index seed = 42;
  Precision precision = Precision::fp32;
  bool recompute = false;
  bool profile = false;

  double lr = 1e-3;
  std::optional<double> head_lr;
  Decay schedule = Decay::constant;
  Index warmup_steps = 0;
  std::optional<Index> epochs = 5;
  std::optional<Index> steps;

  Index log_every = 100;
  values::Cadence eval_every;
  values::Cadence checkpoint_every{.seconds = 600};

  std::optional<Index> teams;
  std::map<Index, Settings> team_settings;  ///< What --team gives each. team_options.hpp applies them.
  std::vector<std::string> teachers;
  Index evaluators = 0;
  std::optional<double> time_limit;
  double timeout = 60;
  TransportChoice transport = TransportChoice::automatic;

  /// The names of the options that the user has given, and of those among them that are on the command line.
  std::set<std::string> given, on_command_line;
  std::string model_folder;  ///< If --model has named one.
  /// Those of defaults.hpp that the run's first launch was not given.
  std::vector<std::string> defaulted;

  bool distils() const { return distill != Distill::none || !teachers.empty(); }
  int team_count() const { return static_cast<int>(teams.value_or(1)); }
  /// Those of the job, or for a site, those of all sites.
  int all_team_count() const { return is_site() ? static_cast<int>(site_names().size()) : team_count(); }
  Index total_steps(Index steps_per_epoch) const {
    return steps ? *steps : epochs.value_or(0) * steps_per_epoch;
  }
};

Options options_of(TrainOptions& options);

/// None unless it is a language model.
TokenFormat token_format_of(const ModelOptions& options);

// Those that other commands have too.
Option timeout_option(double& seconds);
Option transport_option(TransportChoice& transport);
Option precision_option(Precision& precision);
Option exchange_key_option(std::string& path);
Option tokenizer_option(std::string& path);
Option base_option(std::string& path);
Option keep_option(Index& checkpoints);

}  // namespace codistill
